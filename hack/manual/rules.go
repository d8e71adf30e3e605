package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// releases are sets of values that together make the chart render every role.
var releases = []string{
	"controllers={kubeconfig-issuer,kubeconfig-template},kubeconfigIssuer.namespaces={requests}," +
		"fleet.namespaces={fleet},fleet.source=cluster-api",
	"controllers={*,token-requestor,bootstrapsigner,kubeconfig-issuer},tokenRequestor.namespaces={tokens}," +
		"kubeconfigIssuer.namespaces={requests},kubeconfigIssuer.accountNamespaces={accounts}," +
		"rootCA.configMap=my-bundle,rootCA.replaceImmutable=true,rootCA.clusterTrustBundle=my-trust-bundle," +
		"prometheus.url=https://prometheus,prometheus.token.secret=my-token," +
		"prometheus.gateway=true,serving.tlsSecret=tls",
}

// renderRules lists the rules of each role that the chart can install.
func renderRules(ctx context.Context, _ fs.FS) (string, error) {
	helm, err := output(exec.CommandContext(ctx, "hack/program.sh", "helm"))
	if err != nil {
		return "", err
	}
	rulesByRole := map[string][]rbacv1.PolicyRule{}
	for _, values := range releases {
		template := exec.CommandContext(ctx, strings.TrimSpace(string(helm)), "template", "credkeeper", "deploy/chart",
			"--namespace=credkeeper", "--kube-version=1.30.0", "--show-only=templates/rbac.yaml", "--set="+values)
		template.Env = append(os.Environ(), "KUBECONFIG="+os.DevNull)
		manifests, err := output(template)
		if err != nil {
			return "", err
		}
		if err := readRoles(manifests, rulesByRole); err != nil {
			return "", err
		}
	}
	rules := newTable("Role", "Resource", "Only the name", "Verbs")
	for _, role := range slices.Sorted(maps.Keys(rulesByRole)) {
		for _, rule := range rulesByRole[role] {
			resources := slices.Concat(rule.Resources, rule.NonResourceURLs)
			rules.row(code(role), code(resources...), code(rule.ResourceNames...), strings.Join(rule.Verbs, ", "))
			role = ""
		}
	}
	return rules.String(), nil
}

// readRoles files the rules of each Role and ClusterRole under the last part of its name.
func readRoles(manifests []byte, rulesByRole map[string][]rbacv1.PolicyRule) error {
	decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifests))
	for {
		var role rbacv1.Role
		err := decoder.Decode(&role)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if len(role.Rules) > 0 {
			rulesByRole[role.Name[strings.LastIndex(role.Name, ":")+1:]] = role.Rules
		}
	}
}

// output runs a program, and lets its error messages through.
func output(command *exec.Cmd) ([]byte, error) {
	command.Stderr = os.Stderr
	stdout, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", command.Path, err)
	}
	return stdout, nil
}
