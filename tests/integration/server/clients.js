// Node's mysql2 against a running server. Usage: node clients.js PORT PATH_OF_MYSQL2

const assert = require("node:assert/strict");
const mysql = require(process.argv[3]);

async function main() {
  const pool = mysql.createPool({
    host: "127.0.0.1",
    port: Number(process.argv[2]),
    user: "root",
    password: process.env.UPFUSE_PASSWORD,
    timezone: "Z",
    supportBigNumbers: true,
    multipleStatements: true,
  });
  await pool.query(`CREATE TABLE t (id INT PRIMARY KEY, s TEXT, b BLOB, f DOUBLE,
    d DECIMAL(9, 2), big BIGINT, ok BOOL, at DATETIME, j JSON)`);
  const row = {
    s: "a\\b 'c' \"d\" \0\n\x1a ? é 🦀'); --\\",
    b: Buffer.from([0, 39, 92, 255]),
    f: 0.1,
    d: "19.99",
    big: "9007199254740993",
    ok: 1,
    at: new Date("2024-02-29T23:59:59.123Z"),
    j: { a: [1, "\n"] },
  };
  const sent = { ...row, d: 19.99, ok: true, j: JSON.stringify(row.j) };
  await pool.query("INSERT INTO t SET ?", { id: 1, ...sent });
  const replace = "REPLACE INTO t VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
  for (const count of [1, 2]) {
    const [result] = await pool.execute(replace, [2, ...Object.values(sent)]);
    assert.equal(result.affectedRows, count);
  }
  const expected = [1, 2].map((id) => ({ id, ...row }));
  const select = "SELECT * FROM t WHERE s = ? AND d = ? AND ok = ? ORDER BY id LIMIT ?";
  for (const send of ["query", "execute"]) {
    const [rows] = await pool[send](select, [row.s, 19.99, true, 10]);
    assert.deepEqual(rows, expected);
  }

  const [results] = await pool.query("SELECT 1 AS a; SELECT NULL AS b");
  assert.deepEqual(results, [[{ a: 1 }], [{ b: null }]]);
  await assert.rejects(pool.query("INSERT INTO t (id) VALUES (1)"), { code: "ER_DUP_ENTRY" });
  await assert.rejects(pool.execute("SELECT * FROM nowhere"), { code: "ER_NO_SUCH_TABLE" });

  const connection = await pool.getConnection();
  await connection.beginTransaction();
  await connection.query("DELETE FROM t");
  await connection.rollback();
  await connection.changeUser({ database: "system" });
  const [left] = await connection.query("SELECT database() AS db, count(*) AS n FROM default.t");
  assert.deepEqual(left, [{ db: "system", n: 2 }]);
  connection.release();
  await pool.end();
  console.log("done");
}

main();
