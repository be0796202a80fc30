package codec

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
)

// maxUnpacked bounds what a small body can unpack to.
const maxUnpacked = 16 << 20

var errTooLarge = errors.New("it unpacks to more than the limit of 16 MiB")

var compressions = map[string]Codec{
	"gzip": compression(
		func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) },
		func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil }),
	// As in HTTP, deflate means zlib's framing.
	"deflate": compression(zlib.NewReader,
		func(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriter(w), nil }),
	"zstd": compression(
		func(r io.Reader) (io.ReadCloser, error) {
			decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxUnpacked))
			if err != nil {
				return nil, err
			}
			return decoder.IOReadCloser(), nil
		},
		func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1)) }),
}

func compression(newReader func(io.Reader) (io.ReadCloser, error), newWriter func(io.Writer) (io.WriteCloser, error)) Codec {
	return Codec{
		Decode: func(in Input) ([]byte, error) {
			reader, err := newReader(bytes.NewReader(in.Body))
			if err != nil {
				return nil, err
			}
			defer reader.Close()
			unpacked, err := io.ReadAll(io.LimitReader(reader, maxUnpacked+1))
			if len(unpacked) > maxUnpacked || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
				return nil, errTooLarge
			}
			return unpacked, err
		},
		Encode: func(_ Input, text []byte) ([]byte, error) {
			var packed bytes.Buffer
			writer, err := newWriter(&packed)
			if err != nil {
				return nil, err
			}
			_, err = writer.Write(text)
			err = cmp.Or(err, writer.Close())
			return packed.Bytes(), err
		},
	}
}

// parseEncoding reads the content-encoding property. Spring and Celery name a charset there, as in "gzip:UTF-8".
func parseEncoding(property string) (steps []step, charset string, err error) {
	const maxCompressions = 2
	for name := range strings.FieldsFuncSeq(strings.ToLower(property), func(r rune) bool { return r == ',' || r == ':' || r == ' ' }) {
		codec, isCompression := compressions[name]
		if isCompression && len(steps) < maxCompressions {
			steps = slices.Insert(steps, 0, step{name, codec})
		} else if _, err := htmlindex.Get(name); err == nil {
			charset = name
		} else if name != "identity" && name != "binary" {
			return nil, "", fmt.Errorf("its content encoding %q is none of gzip, deflate, zstd or a charset", property)
		}
	}
	return steps, charset, nil
}

// charsetSteps returns no step for text that is UTF-8 already.
func charsetSteps(name string) ([]step, error) {
	if name == "" {
		return nil, nil
	}
	charset, err := htmlindex.Get(name)
	switch {
	case err != nil:
		return nil, fmt.Errorf("its charset %q is unknown", name)
	case charset == unicode.UTF8:
		return nil, nil
	}
	// A browser takes names such as ISO-8859-1 for a larger charset, whose further characters the consumer would misread.
	if exact, _ := ianaindex.IANA.Encoding(name); exact != nil && !strings.HasPrefix(strings.ToLower(name), "utf-") {
		charset = exact
	}
	// The name "utf-16" leaves the order of bytes to the mark. The mark stays in the text, so that an edit keeps it.
	charsetOf := func(in Input) encoding.Encoding {
		if strings.EqualFold(name, "utf-16") && bytes.HasPrefix(in.Body, []byte{0xfe, 0xff}) {
			return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
		}
		return charset
	}
	decode := func(in Input) ([]byte, error) {
		if len(in.Body) > maxUnpacked {
			return nil, errTooLarge
		}
		return charsetOf(in).NewDecoder().Bytes(in.Body)
	}
	encode := func(original Input, text []byte) ([]byte, error) {
		// A decoder replaces what is not valid, and an edit would make that replacement for good.
		before, _ := decode(original)
		if same, _ := charsetOf(original).NewEncoder().Bytes(before); !bytes.Equal(same, original.Body) {
			return nil, errors.New("the body has bytes that are not valid in that charset")
		}
		// The mark says the order of the bytes, so it stays even if the editor has dropped it.
		if mark := []byte("\ufeff"); bytes.HasPrefix(before, mark) && !bytes.HasPrefix(text, mark) {
			text = slices.Concat(mark, text)
		}
		return charsetOf(original).NewEncoder().Bytes(text)
	}
	return []step{{strings.ToLower(name), Codec{decode, encode}}}, nil
}
