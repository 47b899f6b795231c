# Prints a file's number of orders, and its regions as a JSON array.
awk -F, '
    NR > 1 { orders++; if (!seen[$2]++) regions = regions (regions ? "," : "") "\"" $2 "\"" }
    END { print "orders=" orders + 0; print "regions=[" regions "]" }
' "$1"
