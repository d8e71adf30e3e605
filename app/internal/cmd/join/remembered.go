package join

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/membership"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// flagsAnnotation holds the flags of the last join as JSON, so that the next join need not repeat them.
// It is read from the target's account, since whoever can write the Secret at home must not choose what an
// administrator grants. The Secret has a copy, which only serves as advice once the target has been rebuilt.
const flagsAnnotation = "credkeeper.dev/join-flags"

var (
	// permissionFlags decide what the account may do.
	permissionFlags = slices.Concat(daemonFlags, []string{"issue-from", allowInventoryFlag})
	rememberedFlags = slices.Concat(permissionFlags, []string{"token-ttl", "server"})

	// plainValue matches the valid values of permissionFlags. Such a value is safe to paste between a shell's quotes.
	plainValue = regexp.MustCompile(`^[A-Za-z0-9*,.: -]*$`)
)

// recallFlags sets each flag that the last join was given and this one was not, and prints it.
func recallFlags(before earlierJoin, flags *pflag.FlagSet, out io.Writer) error {
	switch {
	case before.account != nil && before.account.Annotations[flagsAnnotation] != "":
		var values map[string]string
		if json.Unmarshal([]byte(before.account.Annotations[flagsAnnotation]), &values) != nil {
			return fmt.Errorf("the account's annotation %s is damaged: remove it, and give every flag again",
				flagsAnnotation)
		}
		if err := keepFlags(values, flags, out); err != nil {
			return fmt.Errorf("the account's annotation %s: %w", flagsAnnotation, err)
		}
	case before.account == nil && before.secret != nil:
		return recallFromSecret(before.secret, flags, out)
	}
	return nil
}

// keepFlags sets those of the values whose flags were not given, and prints them.
func keepFlags(values map[string]string, flags *pflag.FlagSet, out io.Writer) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(rememberedFlags, name) || flags.Changed(name) {
			continue
		}
		if err := flags.Set(name, values[name]); err != nil {
			return err
		}
		cli.Say(out, "Keeping --%s=%q from the last join.", name, values[name])
	}
	return nil
}

// recallFromSecret serves a target that has lost the account, and with it the flags. It keeps the flags that
// grant nothing. For each of the others that the Secret suggests, it fails until the administrator gives that flag.
func recallFromSecret(secret *corev1.Secret, flags *pflag.FlagSet, out io.Writer) error {
	suggested := map[string]string{}
	if copied := secret.Annotations[flagsAnnotation]; copied != "" {
		if json.Unmarshal([]byte(copied), &suggested) != nil || suggested == nil {
			return fmt.Errorf("the Secret's annotation %s is damaged: remove it, and give every flag again",
				flagsAnnotation)
		}
	}
	issueFrom := sets.New(tokenrequest.Items(secret.Annotations[issued.IssueFromAnnotation])...)
	issueFrom.Delete(membership.AccountOf(secret.Name).Namespace)
	if issueFrom.Len() > 0 {
		suggested["issue-from"] = strings.Join(sets.List(issueFrom), ",")
	}
	var missing []string
	for _, name := range permissionFlags {
		value, isSuggested := suggested[name]
		switch {
		case !isSuggested || flags.Changed(name):
		case !plainValue.MatchString(value):
			return fmt.Errorf("the Secret at home has an invalid value for --%s: give that flag yourself", name)
		default:
			missing = append(missing, fmt.Sprintf("--%s='%s'", name, value))
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the target has lost the flags of the last join, and others may have edited their copy in "+
			"the Secret at home. Check what these flags grant, and add them or your own values: %s",
			strings.Join(missing, " "))
	}

	kept := map[string]string{
		"token-ttl": secret.Annotations[tokenrequest.TTLAnnotation],
		"server":    secret.Annotations[issued.ServerAnnotation],
	}
	maps.DeleteFunc(kept, func(name, value string) bool { return value == "" || value == flags.Lookup(name).DefValue })
	if err := keepFlags(kept, flags, out); err != nil {
		return fmt.Errorf("the Secret at home: %w", err)
	}
	return nil
}

// copyOfFlags returns the value of flagsAnnotation for the Secret at home, or "" if it needs none.
// It leaves out the flags that have annotations of their own there, and --allow-inventory if that is off.
func copyOfFlags(flags *pflag.FlagSet, allowInventory bool) string {
	names := daemonFlags
	if allowInventory {
		names = slices.Concat(names, []string{allowInventoryFlag})
	}
	if !slices.ContainsFunc(names, flags.Changed) {
		return ""
	}
	return encodeFlags(flags, names)
}

// encodeFlags returns as JSON those of the named flags that were given or recalled.
func encodeFlags(flags *pflag.FlagSet, names []string) string {
	values := map[string]string{}
	flags.Visit(func(flag *pflag.Flag) {
		if !slices.Contains(names, flag.Name) {
			return
		}
		values[flag.Name] = flag.Value.String()
		// A list prints itself in brackets, which Set would not take.
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			values[flag.Name] = strings.Join(list.GetSlice(), ",")
		}
	})
	encoded, _ := json.Marshal(values) // A map of strings cannot fail.
	return string(encoded)
}
