package clusterca

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// This file keeps kubeadm's ClusterConfiguration in step with kube-controller-manager's manifests, so that a manifest
// which kubeadm writes in mid-rotation, for a join or an upgrade, does not sign with a bundle.

// kubeadmFlags are the flags with a stand-in that kubeadm gives kube-controller-manager by itself.
var kubeadmFlags = []string{"cluster-signing-cert-file", "cluster-signing-key-file", "root-ca-file"}

type extraArg struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

func withStandIns(config string) (string, error) {
	return editExtraArgs(config, func(args []extraArg) []extraArg {
		for _, name := range kubeadmFlags {
			if !slices.ContainsFunc(args, func(arg extraArg) bool { return arg.Name == name }) {
				usual, _ := nodestep.StandIn(name)
				args = append(args, extraArg{name, usual})
			}
		}
		for at, arg := range args {
			if usual, standIn := nodestep.StandIn(arg.Name); usual != "" && arg.Value == usual {
				args[at].Value = standIn
			}
		}
		return args
	})
}

func withoutStandIns(config string) (string, error) {
	return editExtraArgs(config, func(args []extraArg) (kept []extraArg) {
		for _, arg := range args {
			usual, standIn := nodestep.StandIn(arg.Name)
			switch {
			case standIn == "" || arg.Value != standIn:
				kept = append(kept, arg)
			case !slices.Contains(kubeadmFlags, arg.Name):
				kept = append(kept, extraArg{arg.Name, usual})
			}
		}
		return kept
	})
}

// editExtraArgs edits controllerManager.extraArgs, which is a map in kubeadm's v1beta3 and a list from v1beta4.
func editExtraArgs(config string, edit func([]extraArg) []extraArg) (string, error) {
	var whole map[string]json.RawMessage
	var typed struct {
		APIVersion        string
		ControllerManager map[string]json.RawMessage
	}
	if yaml.Unmarshal([]byte(config), &whole) != nil || yaml.Unmarshal([]byte(config), &typed) != nil || whole == nil {
		return "", errors.New("it is no valid ClusterConfiguration")
	}
	isMap := strings.HasSuffix(typed.APIVersion, "/v1beta3")
	args, err := decodeArgs(typed.ControllerManager["extraArgs"], isMap)
	if err != nil {
		return "", errors.New("its controllerManager.extraArgs are not as its apiVersion has them")
	}
	edited := edit(slices.Clone(args))
	if slices.Equal(edited, args) {
		return config, nil
	}
	section := map[string]json.RawMessage{}
	maps.Copy(section, typed.ControllerManager)
	delete(section, "extraArgs")
	if len(edited) > 0 {
		section["extraArgs"] = encodeArgs(edited, isMap)
	}
	if whole["controllerManager"], err = json.Marshal(section); err != nil {
		return "", err
	}
	content, err := yaml.Marshal(whole)
	return string(content), err
}

func decodeArgs(encoded json.RawMessage, isMap bool) (args []extraArg, err error) {
	if len(encoded) == 0 {
		return nil, nil
	}
	if !isMap {
		err = json.Unmarshal(encoded, &args)
		return args, err
	}
	var values map[string]string
	err = json.Unmarshal(encoded, &values)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		args = append(args, extraArg{name, values[name]})
	}
	return args, err
}

// encodeArgs cannot fail, since it encodes only strings.
func encodeArgs(args []extraArg, isMap bool) (encoded json.RawMessage) {
	if !isMap {
		encoded, _ = json.Marshal(args)
		return encoded
	}
	values := map[string]string{}
	for _, arg := range args {
		values[arg.Name] = arg.Value
	}
	encoded, _ = json.Marshal(values)
	return encoded
}
