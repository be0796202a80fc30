// Package compat tests today's code against each released commit, which testdata/releases names and git provides.
package compat
