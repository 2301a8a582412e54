package api

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// Describe returns the sorted facts about the packages' exported names.
//
// A type that the description earlier declares keeps that name wherever it
// appears, even if the name has become an alias for a type of another package.
func Describe(packages []*types.Package, earlier []string) []string {
	d := describer{names: spelling{}}
	var objects []types.Object
	for _, pkg := range packages {
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				objects = append(objects, object)
			}
		}
	}
	for _, object := range objects {
		declared := func(line string) bool { return strings.HasPrefix(line, qualified(object)+" type ") }
		if named, ok := types.Unalias(object.Type()).(*types.Named); ok && slices.ContainsFunc(earlier, declared) {
			d.names[named.Obj()] = qualified(object)
		}
	}
	for _, object := range objects {
		d.object(object)
	}
	slices.Sort(d.facts)
	return slices.Compact(d.facts)
}

// Broken returns the facts of an earlier description that no longer hold for the packages.
func Broken(packages []*types.Package, earlier []string) []string {
	today := Describe(packages, earlier)
	return slices.DeleteFunc(slices.Clone(earlier), func(fact string) bool {
		_, holds := slices.BinarySearch(today, fact)
		return holds
	})
}

type describer struct {
	names spelling
	facts []string
}

func (d *describer) add(words ...string) {
	d.facts = append(d.facts, strings.TrimSpace(strings.Join(words, " ")))
}

func (d *describer) object(object types.Object) {
	name, t := qualified(object), object.Type()
	switch object := object.(type) {
	case *types.Const:
		d.add(name, "const", d.names.of(t), "=", object.Val().ExactString())
	case *types.Var:
		d.add(name, "var", d.names.of(t))
	case *types.Func:
		d.add(name, d.names.of(t))
	case *types.TypeName:
		if types.Comparable(t) {
			d.add(name, "comparable")
		}
		if fields, ok := t.Underlying().(*types.Struct); ok {
			d.add(name, "type struct")
			d.fields(name, t, fields)
		} else {
			// An interface is spelt whole, because a new method breaks those who implement it.
			d.add(name, "type", d.names.of(t.Underlying()))
		}
		d.methods(name, "method of the value", t)
		d.methods(name, "method", types.NewPointer(t))
	}
}

func (d *describer) fields(name string, owner types.Type, fields *types.Struct) {
	for i := range fields.NumFields() {
		field, kind, tag := fields.Field(i), "field", fields.Tag(i)
		if field.Embedded() {
			kind = "embedded field"
			d.promoted(name, owner, field.Type())
		}
		if tag != "" {
			tag = fmt.Sprintf("`%s`", tag)
		}
		if field.Exported() {
			d.add(name+"."+field.Name(), kind, d.names.of(field.Type()), tag)
		}
	}
}

// promoted describes the fields that owner gets from an embedded struct. A new field can hide one.
func (d *describer) promoted(name string, owner, embedded types.Type) {
	fields, ok := embedded.Underlying().(*types.Struct)
	if !ok {
		return
	}
	for field := range fields.Fields() {
		if found, _, _ := types.LookupFieldOrMethod(owner, true, nil, field.Name()); field.Exported() && found == field {
			d.add(name+"."+field.Name(), "promoted field", d.names.of(field.Type()))
		}
		if field.Embedded() {
			d.promoted(name, owner, field.Type())
		}
	}
}

func (d *describer) methods(name, kind string, receiver types.Type) {
	for method := range types.NewMethodSet(receiver).Methods() {
		if method.Obj().Exported() {
			d.add(name+"."+method.Obj().Name(), kind, d.names.of(method.Type()))
		}
	}
}
