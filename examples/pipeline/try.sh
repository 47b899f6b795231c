#!/usr/bin/env bash
# Runs a copy of this project against scratch servers. From the top of the repository:
#
#     cargo build && tests/services.sh --only mysql,spark,opensearch,mailpit examples/pipeline/try.sh
set -euo pipefail
landfall=${LANDFALL:-target/debug/landfall}
project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
cp -r "$(dirname "$0")"/{sql,workflows} "$project"

login=${LANDFALL_TEST_MYSQL_URL%@*}
export SHOP_PASSWORD=${login##*:} MAIL_PASSWORD=$LANDFALL_TEST_SMTP_PASSWORD
cat >"$project/landfall.yaml" <<YAML
connections:
  shop: {url: "${login%:*}@${LANDFALL_TEST_MYSQL_URL#*@}", password: {env: SHOP_PASSWORD}}
  warehouse: {url: "$LANDFALL_TEST_HIVE_URL", staging: staging}
  staging: {url: "file:staging"}
  search: {url: "elasticsearch${LANDFALL_TEST_ELASTICSEARCH_URL#http}"}
  mail:
    url: smtp://landfall@127.0.0.1:$LANDFALL_TEST_SMTP_PORT
    password: {env: MAIL_PASSWORD}
    ca_file: $LANDFALL_TEST_SMTP_CA_FILE
    from: reports@example.com
YAML

"$landfall" run "$project" setup --ds 2026-03-01
"$landfall" run "$project" sales --ds 2026-03-01
echo "In the index:"
curl -s --noproxy '*' "$LANDFALL_TEST_ELASTICSEARCH_URL/daily_sales/_search?filter_path=hits.hits._source&pretty"
echo "In the mailbox:"
curl -s --noproxy '*' "$LANDFALL_TEST_MAILPIT_URL/view/latest.txt"
