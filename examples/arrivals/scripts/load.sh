# Copies one region's orders to loaded/, beside the inbox. A repeated attempt replaces the file.
set -eu
loaded=$(dirname "$1")/../loaded
mkdir -p "$loaded"
sleep 2 # as a real load takes a while
awk -F, -v region="$2" '$2 == region' "$1" >"$loaded/$2.csv"
echo "orders=$(wc -l <"$loaded/$2.csv")"
