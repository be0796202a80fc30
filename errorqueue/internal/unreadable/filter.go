package unreadable

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"slices"
)

// A frame is a type, a channel, the payload's size, the payload and an end mark.
const (
	methodFrame, headerFrame, bodyFrame = 1, 2, 3

	frameStart    = 7
	frameOverhead = frameStart + 1
	frameEnd      = 0xCE

	// maxFrame is the frame size that the client asks for. The broker may lower it.
	maxFrame = 128 << 10
	// maxFiltered is the largest frame that is held in memory to be filtered.
	maxFiltered = 16 << 20
)

// A content header's payload is a class, a weight, the body's size, flags, and the properties that the flags name.
const (
	bodySizeAt, flagsAt, propertiesAt = 4, 12, 14

	hasContentType, hasContentEncoding, hasHeaders = 0x80, 0x40, 0x20
)

// connectionTune begins the payload of the method in which the broker names its frame size.
var connectionTune = []byte{0, 10, 0, 30}

// filter reads a broker's frames, and rewrites the content headers that the client could not read.
type filter struct {
	source    *bufio.Reader
	frameSize int

	// ready is passed on first, and then untouched bytes straight from the source.
	ready     bytes.Buffer
	untouched int64
}

func newFilter(source io.Reader) *filter {
	return &filter{source: bufio.NewReaderSize(source, 64<<10), frameSize: maxFrame}
}

func (f *filter) Read(p []byte) (int, error) {
	if f.ready.Len() == 0 && f.untouched == 0 {
		if err := f.nextFrame(); err != nil {
			return 0, err
		}
	}
	if f.ready.Len() > 0 {
		return f.ready.Read(p)
	}
	n, err := f.source.Read(p[:min(int64(len(p)), f.untouched)])
	f.untouched -= int64(n)
	return n, err
}

func (f *filter) nextFrame() error {
	start, err := f.source.Peek(frameStart)
	if err != nil {
		return err
	}
	kind, channel, size := start[0], binary.BigEndian.Uint16(start[1:]), binary.BigEndian.Uint32(start[3:])
	if matters := kind == headerFrame || kind == methodFrame && channel == 0; !matters || size > maxFiltered {
		f.untouched = int64(size) + frameOverhead
		return nil
	}
	frame := make([]byte, size+frameOverhead)
	if _, err := io.ReadFull(f.source, frame); err != nil {
		return err
	}
	payload := frame[frameStart : len(frame)-1]
	if kind == methodFrame {
		f.noteFrameSize(payload)
	} else if rewritten, removed := f.takeOutUnreadable(payload); len(removed) > 0 {
		f.writeFrame(headerFrame, channel, rewritten)
		for part := range slices.Chunk(removed, f.frameSize-frameOverhead) {
			f.writeFrame(bodyFrame, channel, part)
		}
		return nil
	}
	f.ready.Write(frame)
	return nil
}

func (f *filter) noteFrameSize(method []byte) {
	const smallestFrame = 4096
	// The arguments are the most channels, in two bytes, and then the frame size.
	if arguments, isTune := bytes.CutPrefix(method, connectionTune); isTune && len(arguments) >= 6 {
		if size := binary.BigEndian.Uint32(arguments[2:]); size > 0 {
			f.frameSize = int(max(smallestFrame, min(size, maxFrame)))
		}
	}
}

// takeOutUnreadable returns a content header that the client can read, and the table entries that had to go for that.
func (f *filter) takeOutUnreadable(payload []byte) (rewritten, removed []byte) {
	if len(payload) < propertiesAt || payload[flagsAt]&hasHeaders == 0 {
		return payload, nil
	}
	fromTable := payload[propertiesAt:]
	for _, flag := range []byte{hasContentType, hasContentEncoding} {
		if payload[flagsAt]&flag != 0 {
			fromTable = skipShortString(fromTable)
		}
	}
	table, after, ok := cutLongString(fromTable)
	room := f.frameSize - frameOverhead - (len(payload) - len(table))
	if !ok || len(table) <= room && isReadable(table, true, 0) {
		return payload, nil
	}

	kept, removed := partition(table, room-len(markerEntry(0)))
	kept = append(kept, markerEntry(len(removed))...)
	before := payload[:len(payload)-len(fromTable)]
	rewritten = slices.Concat(before, binary.BigEndian.AppendUint32(nil, uint32(len(kept))), kept, after)
	bodySize := rewritten[bodySizeAt:]
	binary.BigEndian.PutUint64(bodySize, binary.BigEndian.Uint64(bodySize)+uint64(len(removed)))
	return rewritten, removed
}

// partition keeps the readable entries that fit in room, the smallest first.
func partition(table []byte, room int) (kept, removed []byte) {
	var candidates [][]byte
	for len(table) > 0 {
		entry, rest, readable := cutEntry(table, 0)
		if readable {
			candidates = append(candidates, entry)
		} else {
			removed = append(removed, entry...)
		}
		table = rest
	}
	slices.SortStableFunc(candidates, func(a, b []byte) int { return len(a) - len(b) })
	var surplus []byte
	for i, entry := range candidates {
		// The marker takes one of the table's places.
		if i < MaxEntries-1 && len(kept)+len(entry) <= room {
			kept = append(kept, entry...)
		} else {
			surplus = append(surplus, entry...)
		}
	}
	// An entry whose end cannot be told has to stay last.
	return kept, append(surplus, removed...)
}

func markerEntry(size int) []byte {
	entry := append([]byte{byte(len(marker))}, marker...)
	return binary.BigEndian.AppendUint32(append(entry, 'I'), uint32(size))
}

func (f *filter) writeFrame(kind byte, channel uint16, payload []byte) {
	start := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16([]byte{kind}, channel), uint32(len(payload)))
	f.ready.Write(slices.Concat(start, payload, []byte{frameEnd}))
}
