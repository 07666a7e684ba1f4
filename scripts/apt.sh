# shellcheck shell=sh
# A private apt, which downloads from any Debian release for any architecture, and installs nothing.

debian_mirror() {
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1
}

# open_apt DIRECTORY ARCHITECTURE SUITE...: fetches the lists, from this machine's own mirror.
open_apt() {
    apt_state=$1 apt_architecture=$2
    shift 2
    mirror=$(debian_mirror)
    if [ -z "$mirror" ]; then
        echo "$0: apt knows no Debian mirror; on Debian, run \`apt-get update\` first" >&2
        exit 1
    fi
    mkdir -p "$apt_state/lists/partial" "$apt_state/archives/partial"
    for suite; do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
    done >"$apt_state/sources.list"
    private_apt get update --error-on=any
}

# private_apt get|cache ARGUMENT...
private_apt() {
    apt_program=apt-$1
    shift
    "$apt_program" -qq -o Dir::Etc::SourceList="$apt_state/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o Dir::Etc::Preferences=/dev/null -o Dir::Etc::PreferencesParts=/dev/null -o APT::Default-Release= \
        -o Dir::State="$apt_state" -o Dir::State::Status=/dev/null -o Dir::Cache="$apt_state" \
        -o APT::Architecture="$apt_architecture" -o APT::Architectures="$apt_architecture" \
        -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true -o Acquire::Retries=3 "$@"
}

# Downloads all of the named packages or none, without what they depend on.
download_alone() {
    (cd "$apt_state/archives" && private_apt get download "$@") && return
    rm -f "$apt_state"/archives/*.deb
    return 1
}

download_with_dependencies() {
    private_apt get install -y --download-only --no-install-recommends "$@"
}

# unpack_downloads ROOT: this is the last use of the private apt, and removes it.
unpack_downloads() {
    for package in "$apt_state"/archives/*.deb; do
        dpkg-deb --extract "$package" "$1"
    done
    rm -r "$apt_state"
}

# write_launcher ROOT PROGRAM: writes ROOT/../launchers/NAME, which runs ROOT/usr/PROGRAM on the
# dynamic loader and libraries that came with it. The directory that holds both may be moved.
write_launcher() {
    libraries=$(cd "$1" && dirname usr/lib/*/libc.so.6)
    loader=$(cd "$1" && find "$libraries" -maxdepth 1 -name 'ld*.so.[0-9]' | head -n 1)
    launcher=$1/../launchers/${2##*/}
    mkdir -p "${launcher%/*}"
    cat >"$launcher" <<END
#!/bin/sh
root=\${0%/*}/../${1##*/}
exec "\$root/$loader" --library-path "\$root/$libraries" "\$root/usr/$2" "\$@"
END
    chmod +x "$launcher"
}
