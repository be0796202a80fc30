// Package install tests Spillway as a new user gets it: from a module outside this checkout.
package install
