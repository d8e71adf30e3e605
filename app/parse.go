package app

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// parseAll sets every flag that it can, and returns an error for each of the rest.
func parseAll(command *cobra.Command, args []string) error {
	unknownErr := declareUnknownFlags(command.Flags(), args)
	valuesErr := setFlags(command.Flags(), args)
	return errors.Join(unknownErr, valuesErr, checkNoArguments(command, args))
}

// declareUnknownFlags returns an error for each long flag in args that does not exist.
// pflag stops at such a flag, so each is declared, which lets the next parse get past it.
func declareUnknownFlags(flags *pflag.FlagSet, args []string) error {
	var errs []error
	for {
		var unknown *pflag.NotExistError
		err := flags.ParseAll(args, func(*pflag.Flag, string) error { return nil })
		if !errors.As(err, &unknown) || unknown.GetSpecifiedShortnames() != "" {
			return errors.Join(errs...)
		}
		name := unknown.GetSpecifiedName()
		if flags.Lookup(name) != nil {
			return errors.Join(errs...)
		}
		errs = append(errs, fmt.Errorf("--%s: there is no such flag: check its spelling", name))
		flags.String(name, "", "")
		flags.Lookup(name).NoOptDefVal = "set"
	}
}

// setFlags sets the flags in args, and returns an error for each value that its flag refuses.
func setFlags(flags *pflag.FlagSet, args []string) error {
	var errs []error
	syntaxErr := flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		before := flag.Value.String()
		flag.Changed = true
		if err := flag.Value.Set(value); err != nil {
			errs = append(errs, fmt.Errorf("--%s: %q is not a valid value: %s", flag.Name, value, hintFor(flag, err)))
			// A failed Set may leave a zero, which validation would report a second time.
			if _, isList := flag.Value.(pflag.SliceValue); !isList {
				_ = flag.Value.Set(before)
			}
		}
		return nil
	})
	return errors.Join(append(errs, syntaxErr)...)
}

// checkNoArguments fails if parsing has left anything that is not a flag.
func checkNoArguments(command *cobra.Command, args []string) error {
	if command.Flags().NArg() == 0 {
		return nil
	}
	// The argument is not quoted if it may be the secret value of a header that was given without quotes.
	if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--prometheus-header") }) {
		return errors.New("an argument is neither a command nor a flag: " +
			"give values as --flag=value, and a header in quotes")
	}
	return strayArgument(command, command.Flags().Arg(0))
}

func strayArgument(command *cobra.Command, argument string) error {
	if similar := command.SuggestionsFor(argument); len(similar) > 0 {
		return fmt.Errorf("there is no command %q: did you mean %s?", argument, strings.Join(similar, " or "))
	}
	return fmt.Errorf("%q is neither a command nor a flag: see --help, and give values as --flag=value", argument)
}

// hintFor says what a flag takes, in place of the error of Go's parser for its type.
func hintFor(flag *pflag.Flag, err error) string {
	switch flag.Value.Type() {
	case "bool":
		return "use true or false"
	case "int", "Level":
		return "use a whole number"
	case "float32":
		return "use a number"
	}
	return err.Error()
}
