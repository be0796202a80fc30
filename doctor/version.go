package doctor

import (
	"context"
	"errors"
	"fmt"
)

// version is the broker's.
type version struct{ major, minor int }

func (v version) atLeast(major, minor int) bool {
	return v.major > major || v.major == major && v.minor >= minor
}

func readVersion(ctx context.Context, api *management) (v version, _ error) {
	var overview struct {
		Version string `json:"rabbitmq_version"`
	}
	if err := api.get(ctx, "overview?disable_stats=true", &overview); err != nil && !errors.Is(err, errNotFound) {
		return v, err
	}
	if _, err := fmt.Sscanf(overview.Version, "%d.%d", &v.major, &v.minor); err != nil {
		return v, fmt.Errorf("%w at %s: the answer is not RabbitMQ's", ErrNoManagement, api.address)
	}
	return v, nil
}
