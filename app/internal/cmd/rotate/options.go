package rotate

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// rotateOptions are those of one subcommand that rotates. The flags of all such commands are in driverFlags.
type rotateOptions struct {
	driverFlags
	command *cobra.Command
	// kinds are in the order of their rotations. Validate takes out those in skip.
	kinds []nodestep.Kind
	isAll bool
	skip  []string

	// Validate reads these two into given, which stays nil if a credential is to be made.
	newCAFile, newKeyFile string
	given                 *kind.Next
}

func newRotatingCommand(version string, help *cobra.Command, kinds ...nodestep.Kind) *cobra.Command {
	return cli.NewCommand(version, help, &rotateOptions{command: help, kinds: kinds, isAll: len(kinds) > 1})
}

func (o *rotateOptions) AddFlags(sections *cliflag.NamedFlagSets) {
	o.addFlags(sections)
	flags := sections.FlagSet("rotation")
	switch {
	case o.isAll:
		flags.StringSliceVar(&o.skip, "skip", nil,
			"The rotations to leave out, among etcd-ca, front-proxy-ca, service-account-key and ca.")
	case o.kinds[0] == nodestep.AccountKey:
		flags.StringVar(&o.newKeyFile, "new-service-account-key", "",
			"The PEM file of the new private key. By default a key is made, of the old key's type.")
	default:
		flags.StringVar(&o.newCAFile, "new-ca", "",
			"The PEM file of the new CA. By default a CA is made, with a key of the old CA's type.")
		flags.StringVar(&o.newKeyFile, "new-ca-key", "", "The PEM file of that CA's private key.")
	}
	if slices.Contains(o.kinds, nodestep.AccountKey) {
		flags = sections.FlagSet("gate")
		flags.DurationVar(&o.question.JWKSSettle, "jwks-settle", time.Hour, cli.JWKSSettleUsage)
		flags.BoolVar(&o.runner.RefillLegacyTokens, "refill-legacy-tokens", false,
			"Have each legacy token's Secret signed anew, before the question about the drop. "+
				"All copies of its token stop working at once, and no undo brings them back.")
	}
}

func (o *rotateOptions) Validate([]string, *pflag.FlagSet) error {
	return errors.Join(o.validate(), o.question.ValidateIgnore(o.kinds...), o.applySkip(), o.loadGiven())
}

func (o *rotateOptions) applySkip() error {
	for _, name := range o.skip {
		if !slices.Contains(nodestep.Kinds(), nodestep.Kind(name)) {
			return fmt.Errorf("--skip: there is no rotation %q: choose among %v", name, nodestep.Kinds())
		}
	}
	o.kinds = slices.DeleteFunc(o.kinds, func(kind nodestep.Kind) bool { return slices.Contains(o.skip, string(kind)) })
	if len(o.kinds) == 0 {
		return errors.New("--skip: it leaves nothing to rotate")
	}
	return nil
}

// givenFlag names the flag by which the operator gives the new credential.
func (o *rotateOptions) givenFlag() string {
	if slices.Equal(o.kinds, []nodestep.Kind{nodestep.AccountKey}) {
		return "--new-service-account-key"
	}
	return "--new-ca"
}

func (o *rotateOptions) loadGiven() (err error) {
	switch {
	case o.newCAFile == "" && o.newKeyFile == "":
		return nil
	case o.kinds[0] == nodestep.AccountKey:
		o.given, err = kind.LoadKey(o.newKeyFile)
	case o.newCAFile == "" || o.newKeyFile == "":
		return errors.New("--new-ca and --new-ca-key: give both, or neither to have a CA made")
	default:
		o.given, err = kind.LoadCA(o.newCAFile, o.newKeyFile)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", o.givenFlag(), err)
	}
	return nil
}
