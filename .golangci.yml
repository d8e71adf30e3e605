version: "2"

run:
  tests: true
  relative-path-mode: cfg

formatters:
  enable: [gofmt]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gochecknoinits
    - gocritic
    - intrange
    - lll
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  exclusions:
    presets: [std-error-handling]
    rules:
      - {linters: [lll], path: '_test\.go$|^test/'}
  settings:
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T"}]
        - name: deep-exit
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: receiver-naming
        - name: superfluous-else
        - name: var-naming
    # Imports run one way: cmd, app, options, a controller, the packages of internal that act
    # on a Cluster (loop, targets, rotation), controllers/cluster, and the rest of internal.
    depguard:
      rules:
        small-binary:
          files: ["$all", "!${config-path}/test/**"]
          deny:
            - {pkg: k8s.io/kubernetes, desc: it cannot be imported without replace directives}
            - {pkg: k8s.io/apiserver, desc: it doubles the binary and its memory; use client-go}
            - {pkg: sigs.k8s.io/controller-runtime, desc: it is for the test module alone}
        node-only:
          files: ["$all", "!${config-path}/app/internal/cmd/node/**", "!${config-path}/internal/kubeadmnode/**"]
          deny:
            - pkg: github.com/credkeeper/credkeeper/internal/kubeadmnode
              desc: only `credkeeper node` touches a node's files, and the daemon never does
        options:
          files: ["${config-path}/options/**"]
          deny:
            - {pkg: github.com/credkeeper/credkeeper/app, desc: app imports options}
        controllers:
          list-mode: lax
          files: ["${config-path}/controllers/**", "!$test"]
          allow:
            - github.com/credkeeper/credkeeper/controllers$
            - github.com/credkeeper/credkeeper/controllers/cluster
            - github.com/credkeeper/credkeeper/controllers/internal
            - github.com/credkeeper/credkeeper/internal
          deny:
            - {pkg: github.com/credkeeper/credkeeper, desc: a controller imports no sibling and nothing above it}
        no-flags:
          files: ["${config-path}/controllers/**", "${config-path}/internal/**", "!$test"]
          deny:
            - {pkg: flag$, desc: flags belong in options}
            - {pkg: github.com/spf13, desc: flags belong in options}
            - {pkg: k8s.io/component-base/cli, desc: flags belong in options}
        leaves:
          list-mode: lax
          files:
            - "${config-path}/internal/**"
            - "!${config-path}/internal/{loop,targets,rotation,testing/testenv}/**"
          allow:
            - github.com/credkeeper/credkeeper/internal
          deny:
            - {pkg: github.com/credkeeper/credkeeper, desc: controllers/cluster may import this package}
        below-controllers:
          list-mode: lax
          files: ["${config-path}/internal/{loop,targets,rotation,testing/testenv}/**"]
          allow:
            - github.com/credkeeper/credkeeper/controllers$
            - github.com/credkeeper/credkeeper/controllers/cluster
            - github.com/credkeeper/credkeeper/internal
          deny:
            - {pkg: github.com/credkeeper/credkeeper, desc: controllers and commands may import this package}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
