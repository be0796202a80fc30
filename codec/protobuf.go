package codec

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// protoTypes is the message types of a descriptor. A nil protoTypes has none.
type protoTypes struct {
	resolver *dynamicpb.Types
	// byName has each type under its full name, and under the names that Watermill gives its Go struct.
	byName map[string][]protoreflect.MessageDescriptor
}

func readDescriptor(file []byte) (*protoTypes, error) {
	const advice = "make it with protoc --include_imports --descriptor_set_out"
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(file, &set); err != nil || len(set.File) == 0 {
		return nil, errors.New("the protobuf descriptor is no FileDescriptorSet: " + advice)
	}
	files, err := protodesc.NewFiles(&set)
	if err != nil {
		return nil, fmt.Errorf("the protobuf descriptor is not whole (%w): %s", err, advice)
	}
	t := &protoTypes{resolver: dynamicpb.NewTypes(files), byName: map[string][]protoreflect.MessageDescriptor{}}
	for file := range files.RangeFiles {
		importPath, goPackage, isNamed := strings.Cut(file.Options().(*descriptorpb.FileOptions).GetGoPackage(), ";")
		if !isNamed {
			goPackage = path.Base(importPath)
		}
		t.add(file.Messages(), goPackage, "")
	}
	return t, nil
}

func (t *protoTypes) add(types protoreflect.MessageDescriptors, goPackage, parents string) {
	for i := range types.Len() {
		message := types.Get(i)
		goName := parents + string(message.Name())
		for name := range map[string]bool{string(message.FullName()): true, goPackage + "." + goName: true, goName: true} {
			t.byName[name] = append(t.byName[name], message)
		}
		t.add(message.Messages(), goPackage, goName+"_")
	}
}

// find also takes a type's URL, and a struct's name under a package that the descriptor does not know.
func (t *protoTypes) find(name string) []protoreflect.MessageDescriptor {
	if t == nil {
		return nil
	}
	if found := t.byName[name[strings.LastIndex(name, "/")+1:]]; found != nil {
		return found
	}
	if _, goName, _ := strings.Cut(name, "."); !strings.ContainsAny(goName, "./") {
		return t.byName[goName]
	}
	return nil
}

func (t *protoTypes) knows(name string) bool { return len(t.find(name)) > 0 }

func (t *protoTypes) step(name string) (step, error) {
	found := t.find(name)
	switch len(found) {
	case 0:
		return protobufByNumber, nil
	case 1:
		message := protoType{found[0], t.resolver}
		return step{"protobuf " + string(found[0].FullName()), Codec{message.decode, message.encode}}, nil
	}
	return step{}, fmt.Errorf("its type %q may be %s or %s", name, found[0].FullName(), found[1].FullName())
}

// protoType converts one type to JSON and back. It allows a missing required field, which may be what an edit is to mend.
type protoType struct {
	descriptor protoreflect.MessageDescriptor
	resolver   *dynamicpb.Types
}

func (t protoType) unmarshal(body []byte) (*dynamicpb.Message, error) {
	message := dynamicpb.NewMessage(t.descriptor)
	return message, proto.UnmarshalOptions{AllowPartial: true, Resolver: t.resolver, RecursionLimit: maxDepth}.Unmarshal(body, message)
}

var protoWriter = proto.MarshalOptions{AllowPartial: true, Deterministic: true}

func (t protoType) asJSON(message proto.Message) ([]byte, error) {
	text, err := protojson.MarshalOptions{AllowPartial: true, Resolver: t.resolver, UseProtoNames: true}.Marshal(message)
	if err != nil {
		return nil, err
	}
	// protojson varies its white space on purpose.
	return compact(text)
}

func (t protoType) decode(in Input) ([]byte, error) {
	if len(in.Body) > maxStructured {
		return nil, errTooManyBytes
	}
	message, err := t.unmarshal(in.Body)
	if err != nil {
		return nil, err
	}
	return t.asJSON(message)
}

func (t protoType) encode(in Input, text []byte) ([]byte, error) {
	original, err := t.unmarshal(in.Body)
	if err != nil {
		return nil, err
	}
	edited := dynamicpb.NewMessage(t.descriptor)
	if err := (protojson.UnmarshalOptions{AllowPartial: true, Resolver: t.resolver}).Unmarshal(text, edited); err != nil {
		return nil, err
	}
	if err := t.keepUnknown(original, edited); err != nil {
		return nil, err
	}
	return protoWriter.Marshal(edited)
}

// keepUnknown gives an edited message the original's fields that the descriptor does not name, which JSON leaves out.
func (t protoType) keepUnknown(original, edited protoreflect.Message) (err error) {
	edited.SetUnknown(original.GetUnknown())
	if edited.Descriptor().FullName() == "google.protobuf.Any" {
		return t.keepUnknownInAny(original, edited)
	}
	for field, value := range edited.Range {
		before := original.Get(field)
		switch {
		case !original.Has(field), field.Message() == nil, field.IsMap() && field.MapValue().Message() == nil:
		case field.IsMap():
			for key, entry := range value.Map().Range {
				if before.Map().Has(key) {
					err = errors.Join(err, t.keepUnknown(before.Map().Get(key).Message(), entry.Message()))
				}
			}
		case field.IsList():
			err = t.keepUnknownInList(before.List(), value.List())
		default:
			err = t.keepUnknown(before.Message(), value.Message())
		}
		if err != nil {
			return fmt.Errorf("%s: %w", field.Name(), err)
		}
	}
	return nil
}

func (t protoType) keepUnknownInList(originals, edited protoreflect.List) error {
	texts := func(list protoreflect.List) (texts []string) {
		for i := range list.Len() {
			text, _ := t.asJSON(list.Get(i).Message().Interface()) // Each item has been JSON before.
			texts = append(texts, string(text))
		}
		return texts
	}
	before, after := texts(originals), texts(edited)
	indexes, isGuess := pair(before, after)
	// Where the pairs are a guess, no changed item may have anything to keep.
	unchanged := map[int]bool{}
	for i, at := range indexes {
		if at < 0 {
			continue
		}
		unchanged[at] = before[at] == after[i]
		if err := t.keepUnknown(originals.Get(at).Message(), edited.Get(i).Message()); err != nil {
			return err
		}
	}
	for at := range before {
		if isGuess && !unchanged[at] && t.hasUnknown(originals.Get(at).Message(), before[at]) {
			return errors.New("its items have fields that the descriptor does not name, so one edit cannot both change items and add or remove some, " +
				"nor remove one of several that look alike; without the descriptor, they show all their fields")
		}
	}
	return nil
}

// hasUnknown reports whether a message holds more than its JSON does.
func (t protoType) hasUnknown(message protoreflect.Message, text string) bool {
	known := message.New().Interface()
	err := protojson.UnmarshalOptions{AllowPartial: true, Resolver: t.resolver}.Unmarshal([]byte(text), known)
	return err != nil || proto.Size(known) != proto.Size(message.Interface())
}

// keepUnknownInAny goes on into the message that an Any holds as bytes.
func (t protoType) keepUnknownInAny(original, edited protoreflect.Message) error {
	fields := edited.Descriptor().Fields()
	url, value := fields.ByName("type_url"), fields.ByName("value")
	if !edited.Has(url) || !edited.Get(url).Equal(original.Get(url)) {
		return nil
	}
	held, err := t.resolver.FindMessageByURL(edited.Get(url).String())
	if err != nil {
		return err
	}
	inner := protoType{held.Descriptor(), t.resolver}
	before, badBefore := inner.unmarshal(original.Get(value).Bytes())
	after, badAfter := inner.unmarshal(edited.Get(value).Bytes())
	if err := errors.Join(badBefore, badAfter, t.keepUnknown(before, after)); err != nil {
		return err
	}
	body, err := protoWriter.Marshal(after)
	edited.Set(value, protoreflect.ValueOfBytes(body))
	return err
}
