# Chromium from Debian, and the npm packages that drive it. Each test starts its own browser.

install_chromium() {
    from_debian chromium chromium fonts-dejavu-core
    from_debian npm nodejs npm
    [[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --silent --no-audit
}

start_chromium() { :; }

ready_chromium() { :; }
