package kubeadmnode

import (
	"strconv"
	"strings"
)

// commandFlags holds the values of a command line's long flags, by name.
type commandFlags map[string][]string

// parseFlags reads both --name=value and --name value. A flag without a value has the value "true".
// It cannot know which flags take a value, which does no harm, since Kubernetes' servers take no other arguments.
func parseFlags(args []string) commandFlags {
	flags := commandFlags{}
	for i, arg := range args {
		flag, isFlag := strings.CutPrefix(arg, "--")
		if !isFlag {
			continue
		}
		name, value, hasValue := strings.Cut(flag, "=")
		switch {
		case hasValue:
		case i+1 < len(args) && !strings.HasPrefix(args[i+1], "-"):
			value = args[i+1]
		default:
			value = "true"
		}
		name = strings.ReplaceAll(name, "_", "-")
		flags[name] = append(flags[name], value)
	}
	return flags
}

// value returns the last value of a flag, or fallback if the flag is absent.
func (f commandFlags) value(name, fallback string) string {
	values := f[name]
	if len(values) == 0 {
		return fallback
	}
	return values[len(values)-1]
}

// enabled returns the value of a boolean flag, or fallback if the flag is absent.
func (f commandFlags) enabled(name string, fallback bool) bool {
	enabled, err := strconv.ParseBool(f.value(name, ""))
	if err != nil {
		return fallback
	}
	return enabled
}
