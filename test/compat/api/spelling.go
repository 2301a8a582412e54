package api

import (
	"fmt"
	"go/types"
	"iter"
	"strings"
)

// spelling writes types without aliases or parameter names, which no importer
// depends on. It holds the names to use in place of the declared ones.
type spelling map[*types.TypeName]string

func qualified(object types.Object) string {
	if object.Pkg() == nil {
		return object.Name()
	}
	return object.Pkg().Name() + "." + object.Name()
}

func (s spelling) of(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		name, ok := s[t.Obj()]
		if !ok {
			// With its whole path, since another package of the same name is another type.
			name = types.TypeString(t.Origin(), nil)
		}
		for argument := range t.TypeArgs().Types() {
			name += "[" + s.of(argument) + "]"
		}
		return name
	case *types.Pointer:
		return "*" + s.of(t.Elem())
	case *types.Slice:
		return "[]" + s.of(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), s.of(t.Elem()))
	case *types.Map:
		return "map[" + s.of(t.Key()) + "]" + s.of(t.Elem())
	case *types.Chan:
		return map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + s.of(t.Elem())
	case *types.Signature:
		parameters := s.list(t.Params().Variables())
		if t.Variadic() {
			parameters += "..."
		}
		if t.Results().Len() == 0 {
			return "func(" + parameters + ")"
		}
		return "func(" + parameters + ") (" + s.list(t.Results().Variables()) + ")"
	case *types.Interface:
		var methods []string
		for method := range t.Methods() {
			methods = append(methods, method.Name()+" "+s.of(method.Type()))
		}
		return "interface{" + strings.Join(methods, "; ") + "}"
	default:
		return types.TypeString(t, nil)
	}
}

func (s spelling) list(variables iter.Seq[*types.Var]) string {
	var spelt []string
	for variable := range variables {
		spelt = append(spelt, s.of(variable.Type()))
	}
	return strings.Join(spelt, ", ")
}
