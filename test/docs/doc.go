// Package docs checks the manual: that its Go snippets compile, and that its links lead somewhere.
package docs
