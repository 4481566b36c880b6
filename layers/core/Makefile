# `sam build` runs this. It needs python3.13 on PATH, and no Docker.
ROOT := ../..
UV := $(ROOT)/.tools/bin/uv
SITE = $(ARTIFACTS_DIR)/python
ARCHITECTURE := $(shell sed -n 's/^ *BuildArchitecture: *//p' $(ROOT)/template.yaml)
PLATFORM := $(subst arm64,aarch64,$(ARCHITECTURE))-manylinux_2_34
# The AWS services that the functions call.
SERVICES := dynamodb secretsmanager sns sqs

build-CoreLayer:
	$(MAKE) -C $(ROOT) .tools/bin/uv
	$(UV) export --quiet --frozen --project $(ROOT) --python python3.13 --only-group layer \
		--output-file "$(ARTIFACTS_DIR)/requirements.txt"
	$(UV) pip install --quiet --python python3.13 --python-platform $(PLATFORM) --only-binary :all: \
		--require-hashes --no-deps --link-mode copy --target "$(SITE)" -r "$(ARTIFACTS_DIR)/requirements.txt"
	cp -R runcap "$(SITE)"
	rm -rf "$(ARTIFACTS_DIR)/requirements.txt" "$(SITE)/bin" "$(SITE)/.lock"
	# botocore looks into every service's folder as it makes its first client, in each cold start.
	find "$(SITE)/botocore/data" -mindepth 1 -maxdepth 1 -type d $(SERVICES:%=! -name %) -exec rm -r {} +
	python3.13 trim_endpoints.py "$(SITE)/botocore/data/endpoints.json" $(SERVICES)
	find "$(SITE)" -name __pycache__ -prune -exec rm -r {} +
	# Lambda cannot write bytecode, and the zip loses the timestamps that ordinary bytecode is checked by.
	python3.13 -m compileall -q -j 0 --invalidation-mode unchecked-hash -s "$(ARTIFACTS_DIR)" -p /opt "$(SITE)"
