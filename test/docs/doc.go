// Package docs checks the manual: that its Go snippets compile, that its tutorial works, and that its links lead somewhere.
package docs
