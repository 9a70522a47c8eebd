version: 2

updates:
  - package-ecosystem: gomod
    directories: [/, /test/deploy]
    schedule: {interval: monthly}
    groups:
      modules: {patterns: ["*"]}
  - package-ecosystem: github-actions
    directory: /
    schedule: {interval: monthly}
    groups:
      actions: {patterns: ["*"]}
