version: "2"

run:
  build-tags: [images, cluster, vm]

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, forbidigo, misspell, nilerr, unconvert, unparam, usestdlibvars]
  settings:
    depguard:
      rules:
        lifecycle:
          files: ["**/supervisor/lifecycle/**", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - golang.org/x/sys/unix$
            - onejob/supervisor/hint$
            - onejob/supervisor/lifecycle
            - onejob/supervisor/linux/fsutil$
            - onejob/supervisor/logging$
            - onejob/supervisor/provider$
            - onejob/supervisor/retry$
        wiring:
          files: ["**/supervisor/*/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: onejob/supervisor$
              desc: only cmd/onejob imports the package that wires the components
        adapters:
          files: ["**/supervisor/*/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: onejob/supervisor/provider/azure
              desc: use the interfaces in provider and provider/driver
            - pkg: onejob/supervisor/provider/github
              desc: use the interfaces in provider and provider/driver
    errcheck:
      exclude-functions: # they record the diagnostic, and return it only so that a hint can be attached
        - (*onejob/supervisor/config.Diagnostics).Errorf
        - (*onejob/supervisor/config.Diagnostics).Warnf
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(exec\.Command(Context)?|os\.StartProcess|syscall\.Wait4)$
          msg: only the reaper may start and wait for children
        - pattern: ^(os\.RemoveAll|os\.Root\.RemoveAll|os\.Chown|os\.Root\.Chown)$
          msg: these cross mounts or follow links; use package fsutil
    misspell:
      ignore-rules: [cancelled, cancelling]
  exclusions:
    rules:
      - path: (^test/|_test\.go$)
        linters: [forbidigo]

formatters:
  enable: [gofmt]
