package preset

// growStack gives the goroutine all the stack that the pipeline needs, while it is shallow and cheap to move.
// The router starts a goroutine for each message, and left to grow step by step, its stack costs a sixth of the CPU time.
//
//go:noinline
func growStack(index int) byte {
	var frame [4 << 10]byte
	return frame[index]
}
