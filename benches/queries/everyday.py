"""Everyday queries on the race's table. Each has one right answer, of few rows."""

KEYS = ", ".join(str(key * 499_979 + 13) for key in range(20))

# Small tables to join with, in SQL that both engines take.
SMALL_TABLES = (
    "CREATE TABLE twenty_keys (id BIGINT)",
    f"INSERT INTO twenty_keys SELECT id FROM t WHERE id IN ({KEYS})",
    "CREATE TABLE tenants (tenant INT, region VARCHAR, tier INT)",
    "INSERT INTO tenants"
    " SELECT DISTINCT tenant, concat('region ', tenant % 12), tenant % 50 FROM t",
)

MONTH = "ts >= TIMESTAMP '2024-03-01 00:00:00' AND ts < TIMESTAMP '2024-04-01 00:00:00'"

# The rows of a query without a last ORDER BY may come in any order.
QUERIES = {
    "point": "SELECT * FROM t WHERE id = 4567890",
    "key-list": f"SELECT * FROM t WHERE id IN ({KEYS})",
    "key-range": "SELECT * FROM t WHERE id BETWEEN 7000000 AND 7000099 ORDER BY id",
    "time-range": f"SELECT count(*), sum(cents) FROM t WHERE {MONTH}",
    "limit": "SELECT count(note) FROM (SELECT * FROM t WHERE status = 'paid' LIMIT 100) AS few",
    "page": "SELECT * FROM t WHERE id > 5000000 ORDER BY id LIMIT 50 OFFSET 1000",
    "newest": "SELECT * FROM t ORDER BY id DESC LIMIT 20",
    "newest-of-one": "SELECT * FROM t WHERE tenant = 42 ORDER BY ts DESC LIMIT 20",
    "top-number": "SELECT * FROM t ORDER BY cents DESC, id LIMIT 10",
    "top-text": "SELECT id, note FROM t ORDER BY note, id LIMIT 10",
    "filter": "SELECT * FROM t WHERE tenant = 7 AND cents < 5000",
    "filter-text": "SELECT count(*) FROM t WHERE status = 'returned' AND cents > 900000",
    "filter-or": "SELECT count(*), max(id) FROM t WHERE tenant = 3 OR cents < 100",
    "in": "SELECT count(*), sum(cents) FROM t"
    " WHERE tenant IN (1, 50, 333, 512, 777, 901) AND status IN ('new', 'paid')",
    "like-prefix": "SELECT * FROM t WHERE note LIKE 'abcde%'",
    "like-inside": "SELECT count(*) FROM t WHERE note LIKE '%beef%'",
    "join-keys": "SELECT t.* FROM t JOIN twenty_keys USING (id)",
    "join-group": "SELECT region, count(*), sum(cents) FROM t JOIN tenants USING (tenant)"
    " GROUP BY region",
    "join-filter": "SELECT count(*), avg(cents) FROM t"
    " WHERE tenant IN (SELECT tenant FROM tenants WHERE tier = 7)",
    "count": "SELECT count(*) FROM t",
    "min-max": "SELECT min(ts), max(ts), min(cents), max(cents) FROM t",
    "totals": "SELECT sum(cents), avg(cents), sum(cents * tenant) FROM t",
    "case": "SELECT sum(CASE WHEN status = 'paid' THEN cents ELSE 0 END),"
    " count(CASE WHEN cents > 500000 THEN 1 END) FROM t",
    "group-text": "SELECT status, count(*), sum(cents) FROM t GROUP BY 1",
    "group-number": "SELECT tenant, avg(cents), max(cents) FROM t GROUP BY 1 ORDER BY 1 LIMIT 50",
    "group-two": "SELECT tenant, status, sum(cents) AS total FROM t GROUP BY 1, 2"
    " ORDER BY total DESC, 1, 2 LIMIT 20",
    "group-many": "SELECT cents, count(*) AS n FROM t GROUP BY 1 ORDER BY n DESC, 1 LIMIT 10",
    "group-prefix": "SELECT substr(note, 1, 2), count(*) FROM t GROUP BY 1 ORDER BY 1 LIMIT 50",
    "duplicates": "SELECT note, count(*) FROM t GROUP BY note HAVING count(*) > 1",
    "distinct": "SELECT DISTINCT status FROM t",
    "count-distinct": "SELECT count(DISTINCT cents) FROM t",
    "group-distinct": "SELECT status, count(DISTINCT tenant), count(*) FROM t GROUP BY 1",
    "months": "SELECT date_trunc('month', ts), sum(cents) FROM t GROUP BY 1",
    "days": f"SELECT CAST(ts AS DATE), status, count(*) FROM t WHERE {MONTH} GROUP BY 1, 2",
    "hours": "SELECT extract(year FROM ts), extract(hour FROM ts), count(*) FROM t GROUP BY 1, 2",
    "window": "SELECT count(*), sum(cents) FROM (SELECT cents, row_number() OVER"
    f" (PARTITION BY tenant ORDER BY cents DESC, id) AS place FROM t WHERE {MONTH}) AS ranked"
    " WHERE place <= 3",
    "running-total": "SELECT max(total) FROM (SELECT sum(cents)"
    f" OVER (PARTITION BY status ORDER BY id) AS total FROM t WHERE {MONTH}) AS r",
}
