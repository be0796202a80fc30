// Package tracing tests the spans with OpenTelemetry's SDK, which the product does not depend on.
package tracing
