// Package browser tests the console end to end in Chromium, and its way back through the history in Firefox too. It runs with SPILLWAY_TEST_ALL=1.
//
// To look at every page, in light, in dark and at a phone's width:
//
//	SPILLWAY_TEST_ALL=1 go test ./test/browser -screenshots /tmp/screenshots
package browser
