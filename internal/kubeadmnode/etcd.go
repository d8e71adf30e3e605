package kubeadmnode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"k8s.io/client-go/rest"
)

// This file restarts the node's member of a stacked etcd. It calls etcd's JSON gateway, and so needs no gRPC client.

const etcdPod = "kube-system/etcd"

// ownEtcd returns how to call the node's member, with the API server's certificate.
func (r *stepRun) ownEtcd() (*rest.Config, error) {
	member, hasMember := r.found.pod(etcdPod)
	client, _ := r.found.pod(apiServerPod)
	address, _, _ := strings.Cut(member.flags.value("advertise-client-urls", ""), ",")
	if !hasMember || !strings.HasPrefix(address, "https://") {
		return nil, errors.New("this node has no etcd with https in --advertise-client-urls")
	}
	config := &rest.Config{Host: address, Proxy: noProxy}
	// Only over HTTP/1.1 does a client learn that its certificate was refused.
	config.NextProtos = []string{"http/1.1"}
	ca, certificate := client.fileIn("etcd-cafile"), client.fileIn("etcd-certfile")
	var errs [3]error
	config.CAData, errs[0] = r.readNow(ca.path)
	config.CertData, errs[1] = r.readNow(certificate.path)
	config.KeyData, errs[2] = r.readNow(certificate.keyPath)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("reading the API server's --etcd-cafile, --etcd-certfile and --etcd-keyfile: %w", err)
	}
	return config, nil
}

func (r *stepRun) readNow(name string) ([]byte, error) {
	return (&edits{root: r.root}).read(name)
}

// restartEtcd restarts the node's member once the others can do without it, and waits until it works again.
func (r *stepRun) restartEtcd(ctx context.Context) error {
	config, err := r.ownEtcd()
	if err != nil {
		return err
	}
	r.say("waiting for the other members of etcd to be healthy")
	if err := await(ctx, patience, func() error { return r.checkOtherMembers(ctx, config) }); err != nil {
		return fmt.Errorf("etcd was not restarted: %w", err)
	}
	if err := r.restartPods(ctx, etcdPod); err != nil {
		return err
	}
	r.say("waiting for etcd at " + config.Host)
	if err := await(ctx, patience, func() error { return r.host.get(ctx, config, "/health") }); err != nil {
		return fmt.Errorf("etcd at %s does not work: %w", config.Host, err)
	}
	return nil
}

// memberList is etcd's answer, which also tells which member has answered.
type memberList struct {
	Header struct {
		MemberID string `json:"member_id"`
	}
	Members []struct {
		ID, Name   string
		ClientURLs []string
		IsLearner  bool
	}
}

// callEtcd calls a method of etcd that takes no arguments, and decodes the answer.
func callEtcd[Answer any](ctx context.Context, h host, config *rest.Config, method string) (answer Answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := h.post(ctx, config, method)
	if err == nil {
		defer reply.Close()
		err = json.NewDecoder(reply).Decode(&answer)
	}
	if err != nil {
		return answer, fmt.Errorf("calling etcd's %s: %w", method, err)
	}
	return answer, nil
}

// listMembers fails if etcd has other members than the driver knows of. Such a member would be left with the old CA.
func (r *stepRun) listMembers(ctx context.Context, own *rest.Config) (memberList, error) {
	list, err := callEtcd[memberList](ctx, r.host, own, "/v3/cluster/member/list")
	if err == nil && len(list.Members) != r.request.Members {
		var names []string
		for _, member := range list.Members {
			names = append(names, member.Name)
		}
		err = fmt.Errorf("etcd's members are %q, and the driver has counted %d control planes: "+
			"remove any member that has no control plane, and run the driver again", names, r.request.Members)
	}
	return list, err
}

// checkOtherMembers fails unless the others have a quorum. Among fewer than three members they never have one,
// which the operator has agreed to, and then all of them must be healthy.
func (r *stepRun) checkOtherMembers(ctx context.Context, own *rest.Config) error {
	list, err := r.listMembers(ctx, own)
	if err != nil {
		return err
	}
	var voters, healthy int
	var failures []error
	for _, member := range list.Members {
		if member.IsLearner {
			continue
		}
		voters++
		if member.ID == list.Header.MemberID {
			continue
		}
		err := errors.New("it has never started")
		if len(member.ClientURLs) > 0 {
			other := rest.CopyConfig(own)
			other.Host = member.ClientURLs[0]
			err = r.host.get(ctx, other, "/health")
		}
		if err == nil {
			healthy++
		} else {
			failures = append(failures, fmt.Errorf("the member %q is not healthy (%w)", member.Name, err))
		}
	}
	if healthy < min(voters/2+1, voters-1) {
		return fmt.Errorf("the other members would have no quorum, since %w: mend or remove that member",
			errors.Join(failures...))
	}
	return nil
}
