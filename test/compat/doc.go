// Package compat tests today's code against the released commit, which testdata/release names and git provides.
package compat
