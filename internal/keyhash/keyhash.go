// Package keyhash turns a message's key into its digest and its partition.
//
// Both are stored formats: queues are named after the digest, and two releases that chose different partitions would break a key's order.
package keyhash

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
)

// DigestLength is the length of every digest.
const DigestLength = 32

// Digest returns the first 16 bytes of the key's SHA-256, in hex.
func Digest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:DigestLength/2])
}

// IsDigest reports whether Digest could have returned text. Check any digest that comes from a message.
func IsDigest(text string) bool {
	return len(text) == DigestLength && strings.Trim(text, "0123456789abcdef") == ""
}

// Partition returns which of so many partitions, counted from 0, has the key with this digest:
// the digest's first 8 bytes, big-endian, modulo their number.
func Partition(digest string, partitions int) int {
	number, _ := strconv.ParseUint(digest[:16], 16, 64) // A digest is hex.
	return int(number % uint64(partitions))
}
