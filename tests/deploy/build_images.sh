#!/usr/bin/env bash
# Builds the images with no container engine and no registry, on a base from debootstrap.
# Needs root, buildah and debootstrap. The folder given keeps the base and buildah's storage.
set -euo pipefail
folder=$(realpath -m "$1")
cd "$(dirname "$0")/../.."
buildah=(buildah --root "$folder/storage" --runroot "$folder/run")

if ! "${buildah[@]}" inspect --type image localhost/par-base >/dev/null 2>&1; then
    test -x "$folder/base/usr/bin/python3" || debootstrap --variant=minbase \
        --include=python3,python3-venv,ca-certificates bookworm "$folder/base"
    # The base trusts what this machine does, as an index may be behind a private authority.
    bundle=/etc/ssl/certs/ca-certificates.crt
    cp "$bundle" "$folder/base$bundle"
    base=$("${buildah[@]}" from scratch)
    "${buildah[@]}" add --quiet "$base" "$folder/base" /
    "${buildah[@]}" config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
        --env SSL_CERT_FILE="$bundle" --env PIP_CERT="$bundle" "$base"
    "${buildah[@]}" commit --quiet --rm "$base" localhost/par-base
fi
build() {
    # Docker's format, because OCI's has no health check.
    "${buildah[@]}" build --isolation chroot --format docker --layers --pull-never \
        --build-arg BASE=localhost/par-base --file deploy/docker/Dockerfile "$@" .
}
build --target supervisor --tag localhost/par-supervisor
build --target operator --tag localhost/par-operator
build --target supervisor --tag localhost/par-node --build-arg PACKAGES="nodejs npm"
