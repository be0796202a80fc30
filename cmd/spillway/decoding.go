package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/codec"
)

// maxDescriptor keeps a wrong file, such as a device, from filling memory.
const maxDescriptor = 64 << 20

// decoding is the flags that say how to read bodies.
type decoding struct{ format, descriptorFile string }

func (d *decoding) addFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.Var(textFlag(&d.format), "body-format", "the `FORMAT` of bodies that declare none, such as protobuf, msgpack or gzip,protobuf")
	flags.Var(textFlag(&d.descriptorFile), "proto-descriptor", "name protobuf fields by this `FILE`, from protoc --include_imports --descriptor_set_out")
	cobra.CheckErr(command.MarkFlagFilename("proto-descriptor"))
}

func (d *decoding) load() (_ *codec.Set, err error) {
	config := codec.Config{Format: d.format}
	if d.descriptorFile != "" {
		if config.ProtoDescriptor, err = readStart(d.descriptorFile, maxDescriptor+1); err != nil {
			return nil, err
		}
		if len(config.ProtoDescriptor) > maxDescriptor {
			return nil, errors.New("the protobuf descriptor is larger than the limit of 64 MiB")
		}
	}
	return codec.New(config)
}
