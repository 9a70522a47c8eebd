// Package deploy checks the chart, the deployment examples, the Dockerfiles and the workflows with the tools that consume them.
// It is a module of its own, to keep its dependencies out of the product's.
package deploy
