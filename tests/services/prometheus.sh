# Prometheus and promtool, from Debian. A test starts the server itself, with the settings we ship.

install_prometheus() { from_debian promtool prometheus; }

start_prometheus() { :; }

ready_prometheus() { promtool --version; }
