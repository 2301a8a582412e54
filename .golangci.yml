version: "2"
run:
  build-tags: [cluster, kernels, nfs, real]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, durationcheck, errorlint, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars, wastedassign]
  settings:
    errcheck:
      # Nothing is written through these, or the error has been had from an earlier call.
      exclude-functions: [(*os.File).Close, (io.Closer).Close, (io.ReadCloser).Close]
    misspell:
      ignore-rules: [exportfs]
    depguard:
      rules:
        public:
          files: ["**/watcher/**", "**/registry/**", "**/recover/**", "**/deploy/embedded/**", "!$test"]
          deny:
          - {pkg: k8s.io/client-go, desc: drivers import these packages}
          - {pkg: github.com/prometheus, desc: drivers import these packages}
        leaves:
          files:
          - "**/internal/sys/**"
          - "**/watcher/event/*.go"
          - "!$test"
          list-mode: lax
          allow: [github.com/csi-medic/csi-medic/internal/sys]
          deny:
          - {pkg: github.com/csi-medic/csi-medic, desc: a leaf imports only other leaves}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
