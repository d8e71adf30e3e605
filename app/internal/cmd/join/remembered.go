package join

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/credkeeper/credkeeper/app/internal/membership"
)

// flagsAnnotation holds the flags of the last join as JSON, so that the next join need not repeat them.
// It is on the target's account, since whoever can write the Secret at home must not choose what an
// administrator grants.
const flagsAnnotation = "credkeeper.dev/join-flags"

func isRemembered(flag string) bool {
	return slices.Contains(daemonFlags, flag) || slices.Contains([]string{"issue-from", "token-ttl", "server"}, flag)
}

// recallFlags sets each flag that the last join was given and this one was not, and prints it.
func recallFlags(ctx context.Context, m *membership.Membership, flags *pflag.FlagSet, out io.Writer) error {
	accounts := m.Target.Core.ServiceAccounts(m.Account.Namespace)
	account, exists, err := membership.Find(ctx, m, accounts, "ServiceAccount", m.Account)
	if err != nil || !exists || account.Annotations[flagsAnnotation] == "" {
		return err
	}
	var values map[string]string
	if json.Unmarshal([]byte(account.Annotations[flagsAnnotation]), &values) != nil {
		return fmt.Errorf("the account's annotation %s is damaged: remove it, and give every flag again",
			flagsAnnotation)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !isRemembered(name) || flags.Changed(name) {
			continue
		}
		if err := flags.Set(name, values[name]); err != nil {
			return fmt.Errorf("the account's annotation %s: %w", flagsAnnotation, err)
		}
		_, _ = fmt.Fprintf(out, "Keeping --%s=%q from the last join.\n", name, values[name])
	}
	return nil
}

// encodeFlags returns the value of flagsAnnotation for the flags that were given or recalled.
func encodeFlags(flags *pflag.FlagSet) (string, error) {
	values := map[string]string{}
	flags.Visit(func(flag *pflag.Flag) {
		if !isRemembered(flag.Name) {
			return
		}
		values[flag.Name] = flag.Value.String()
		// A list prints itself in brackets, which Set would not take.
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			values[flag.Name] = strings.Join(list.GetSlice(), ",")
		}
	})
	encoded, err := json.Marshal(values)
	return string(encoded), err
}
