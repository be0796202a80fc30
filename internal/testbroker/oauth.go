package testbroker

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// OAuth is the plugin that takes a token for a password.
const OAuth = "rabbitmq_auth_backend_oauth2"

// FullAccess are the scopes of a token that may do everything.
var FullAccess = []string{"rabbitmq.configure:*/*", "rabbitmq.read:*/*", "rabbitmq.write:*/*"}

// Issuer signs the tokens that one node accepts.
type Issuer struct{ key []byte }

// PrivateWithTokens is [Private] for a node that accepts the Issuer's tokens, as well as passwords.
func PrivateWithTokens(t testing.TB) (*Node, Issuer) {
	t.Helper()
	node := PrivateWithPlugins(t, []string{OAuth},
		"auth_backends.1 = internal", "auth_backends.2 = rabbit_auth_backend_oauth2", "auth_oauth2.resource_server_id = rabbitmq")
	issuer := Issuer{key: []byte(rand.Text() + rand.Text())}
	// rabbitmq.conf takes a key only as a file of a public key.
	_, err := node.Eval(fmt.Sprintf(`application:set_env(%s, key_config, [{signing_keys, #{<<"test">> => {map, `+
		`#{<<"kty">> => <<"oct">>, <<"alg">> => <<"HS256">>, <<"k">> => <<"%s">>}}}}]).`, OAuth, base64.RawURLEncoding.EncodeToString(issuer.key)))
	require.NoError(t, err)
	return node, issuer
}

// Token returns a new JSON Web Token. Its expiry is rounded down to a second.
func (i Issuer) Token(expiry time.Time, scopes ...string) string {
	encode := func(part map[string]any) string {
		encoded, _ := json.Marshal(part)
		return base64.RawURLEncoding.EncodeToString(encoded)
	}
	signed := encode(map[string]any{"alg": "HS256", "kid": "test"}) + "." +
		encode(map[string]any{"sub": "billing", "aud": []string{"rabbitmq"}, "exp": expiry.Unix(), "scope": scopes, "jti": rand.Text()})
	signature := hmac.New(sha256.New, i.key)
	signature.Write([]byte(signed))
	return signed + "." + base64.RawURLEncoding.EncodeToString(signature.Sum(nil))
}
