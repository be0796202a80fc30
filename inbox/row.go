package inbox

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/sqlstore"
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

// storedOutput is a returned message as JSON. Its texts are bytes, because JSON would replace invalid UTF-8 in a string.
type storedOutput struct {
	UUID     []byte            `json:"uuid"`
	Metadata sqlstore.Metadata `json:"metadata"`
	Payload  []byte            `json:"payload"`
}

func encodeOutputs(outputs []*message.Message) ([]byte, error) {
	stored := make([]storedOutput, len(outputs))
	for i, output := range outputs {
		stored[i] = storedOutput{UUID: []byte(output.UUID), Metadata: sqlstore.MetadataOf(output.Metadata), Payload: output.Payload}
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
		output.Metadata.CopyTo(outputs[i])
	}
	return outputs, nil
}
