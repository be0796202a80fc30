package keyhash

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// These values are a stored format, and never change.
func TestDigestsAndPartitionsStayAsReleased(t *testing.T) {
	for _, want := range []struct {
		key, digest string
		of12, of251 int
	}{
		{"A", "559aead08264d5795d3909718cdd05ab", 9, 7},
		{"account-42", "be781897291dcfd5c58baa17cd0602b4", 9, 162},
		{"Müller", "a78429899bb825ce667d25d92e2cde48", 6, 96},
		{"tenant/7", "803383aed5f837d5a6be9cf9d2c7ca33", 1, 101},
		{strings.Repeat("a", 1000), "41edece42d63e8d9bf515a9ba6932e1c", 9, 199},
	} {
		digest := Digest(want.key)
		assert.Equal(t, want.digest, digest)
		assert.True(t, IsDigest(digest))
		assert.Equal(t, []int{0, want.of12, want.of251}, []int{Partition(digest, 1), Partition(digest, 12), Partition(digest, 251)}, want.key)
	}
}

func TestOtherTextIsNoDigest(t *testing.T) {
	digest := Digest("A")
	for _, text := range []string{"", digest[1:], digest + "0", strings.ToUpper(digest), digest[:9] + "." + digest[10:]} {
		assert.False(t, IsDigest(text), text)
	}
}
