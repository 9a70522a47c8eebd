module onejob/test/deploy

go 1.27.0

require go.yaml.in/yaml/v3 v3.0.6
