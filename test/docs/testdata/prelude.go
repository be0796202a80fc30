// Package reader stands for the program of someone who reads the manual.
package reader

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"

	"github.com/spillway/spillway/console"
	"github.com/spillway/spillway/doctor"
	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/metrics"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/outbox"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
	"github.com/spillway/spillway/spillwaytest"
	"github.com/spillway/spillway/tracing"
)

var (
	t        *testing.T
	ctx      context.Context
	err      error
	uri, id  string
	payload  []byte
	mux      *http.ServeMux
	logger   watermill.LoggerAdapter
	config   amqp.Config
	settings preset.Settings
	options  []preset.Option
	rabbit   *preset.Preset
	router   *message.Router
	msg      *message.Message
	registry prometheus.Registerer
	db       *sql.DB
	tx       *sql.Tx
	box      *outbox.Outbox

	sub, subscriber                *preset.Subscriber
	pub, publisher, kafkaPublisher message.Publisher
	handler                        message.NoPublishHandlerFunc
	charge                         message.HandlerFunc
	correlation, transaction       message.HandlerMiddleware

	userName            func(*http.Request) string
	isOnCall, isSupport func(*http.Request) bool
	cardNumber          *regexp.Regexp

	a1, a2, badA3, a4, b1 *message.Message
	mended                []byte
	ledger                interface {
		Apply(*message.Message) error
		Of(account string) []string
	}

	order Order
	bank  struct {
		Charge                         func(context.Context, Order, ...string) error
		ErrNoSuchAccount, ErrThrottled error
	}
	store interface {
		SaveFailed(context.Context, *message.Message, error) error
		InsertAll(context.Context, []*message.Message) error
	}
	vault interface {
		RabbitLogin(context.Context) (user, password string, err error)
	}
)

type Order struct {
	ID     string
	Amount int
}

type ValidationError struct{ error }
