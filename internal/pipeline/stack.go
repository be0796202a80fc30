package pipeline

// growStack gives the goroutine all the stack that the pipeline needs, while it is shallow and cheap to move.
// The router starts a goroutine for each message, and left to grow step by step, its stack costs a sixth of the CPU time.
//
//go:noinline
func growStack(index int) byte {
	if index == 0 {
		return 0 // the frame has been reserved, and need not be cleared
	}
	var frame [8 << 10]byte
	return frame[index]
}
