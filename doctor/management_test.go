package doctor

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheManagementAddressAndLoginComeFromTheAMQPURL(t *testing.T) {
	for url, want := range map[string][]string{
		"amqp://rabbit":                       {"http://rabbit:15672", "guest", "guest", "queues/%2F"},
		"amqps://ops:p%40ss@[::1]:5671/a%2Fb": {"https://[::1]:15671", "ops", "p@ss", "queues/a%2Fb"},
	} {
		api, err := newManagement(t.Context(), Config{URL: url})
		require.NoError(t, err)
		assert.Equal(t, want, []string{api.address, api.user, api.password, api.path("queues")})
	}
}

func TestHalfAClientCertificateIsRefused(t *testing.T) {
	for _, query := range []string{"certfile=ops.pem", "keyfile=ops.key"} {
		_, err := newManagement(t.Context(), Config{URL: "amqps://rabbit/?" + query})
		assert.ErrorContains(t, err, "certfile and keyfile", query)
	}
}

func TestABadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, config := range []Config{
		{URL: "http://ops:s3cret@rabbit"},
		{URL: "amqp://ops:s3cret%@rabbit"},
		{URL: "amqp://rabbit", ManagementURL: "ops:s3cret@rabbit:15672"},
		{URL: "amqp://rabbit", ManagementURL: "amqp://ops:s3cret@rabbit"},
		{URL: "amqp://rabbit", ManagementURL: "http://ops:s3cret%@rabbit"},
		{URL: "amqp://rabbit", ManagementURL: "http://ops:12/s3cret@rabbit"},
		{URL: "amqp://rabbit", ManagementURL: "http://ops:12#s3cret@rabbit"},
	} {
		_, err := newManagement(t.Context(), config)
		require.Error(t, err, config)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
