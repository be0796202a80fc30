package testbroker

// FleetPrefix returns the prefix of a fleet in the test's namespace. Its exchange and streams are deleted when the test ends.
func (c *Client) FleetPrefix() string {
	for _, stream := range []string{"orders", "log", "roster"} {
		c.Name("fleet." + stream)
	}
	return c.Name("fleet")
}
