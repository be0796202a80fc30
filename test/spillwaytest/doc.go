// Package spillwaytest shows that the test kit and a real broker agree.
package spillwaytest
