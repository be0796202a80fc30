package inbox

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"
)

// row names one handler's record of one message.
type row struct {
	handler, messageID string
}

// key is a digest, so that IDs of any length and any bytes are told apart exactly, whatever the database's collation.
func (r row) key() []byte {
	digest := sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(r.handler), r.handler, r.messageID))
	return digest[:]
}

// label is a name as people see it in the table and the log: in ASCII, which every character set can store, and cut to fit.
func label(name string) string {
	const columnSize = 255
	quoted := strconv.QuoteToASCII(name[:min(len(name), columnSize)])
	escaped := quoted[1 : len(quoted)-1]
	return escaped[:min(len(escaped), columnSize)]
}

// storedOutput is a returned message as JSON. Its texts are bytes, because JSON would replace invalid UTF-8 in a string.
type storedOutput struct {
	UUID     []byte        `json:"uuid"`
	Metadata []storedEntry `json:"metadata"`
	Payload  []byte        `json:"payload"`
}

type storedEntry struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

func encodeOutputs(outputs []*message.Message) ([]byte, error) {
	stored := make([]storedOutput, len(outputs))
	for i, output := range outputs {
		stored[i] = storedOutput{UUID: []byte(output.UUID), Payload: output.Payload}
		for _, key := range slices.Sorted(maps.Keys(output.Metadata)) {
			stored[i].Metadata = append(stored[i].Metadata, storedEntry{Key: []byte(key), Value: []byte(output.Metadata[key])})
		}
	}
	return json.Marshal(stored)
}

// decodeOutputs gives each message ctx as its context. A handler that returned none has left the column NULL.
func decodeOutputs(ctx context.Context, column []byte) ([]*message.Message, error) {
	if column == nil {
		return nil, nil
	}
	var stored []storedOutput
	if err := json.Unmarshal(column, &stored); err != nil {
		return nil, err
	}
	outputs := make([]*message.Message, len(stored))
	for i, output := range stored {
		outputs[i] = message.NewMessageWithContext(ctx, string(output.UUID), output.Payload)
		for _, entry := range output.Metadata {
			outputs[i].Metadata.Set(string(entry.Key), string(entry.Value))
		}
	}
	return outputs, nil
}
