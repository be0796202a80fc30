package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestALeakFailsARun(t *testing.T) {
	before := vitals{Processes: 1, Goroutines: 20, Channels: 4, HeapBytes: 1 << 20}
	grownBy := func(growth vitals) error { return result{before: before, after: before.plus(growth)}.judge() }

	assert.NoError(t, grownBy(vitals{Goroutines: -1, HeapBytes: heapSlack}))
	assert.EqualError(t, grownBy(vitals{Goroutines: 1}), "goroutines grew from 20 to 21")
	assert.EqualError(t, grownBy(vitals{Channels: 1}), "AMQP channels grew from 4 to 5")
	assert.ErrorContains(t, grownBy(vitals{HeapBytes: heapSlack + 1}), "heap grew")
}

func TestOnlyTheDemonstrationMustLose(t *testing.T) {
	loss := balance{breaches: breaches{lost: {7}}}
	demonstration := scenario{service: serviceConfig{AckBeforeConfirm: true}}

	assert.ErrorContains(t, result{balance: loss}.judge(), "such as [7]")
	assert.NoError(t, result{scenario: demonstration, balance: loss}.judge())
	assert.ErrorContains(t, result{scenario: demonstration}.judge(), "found no loss")
}

func TestAFaultThatLeavesNoTraceFailsARun(t *testing.T) {
	withHang := scenario{faults: []fault{hang}}

	assert.ErrorContains(t, result{scenario: withHang}.judge(), "has left no trace")
	assert.NoError(t, result{scenario: withHang, balance: balance{timedOut: 1}}.judge())
}
