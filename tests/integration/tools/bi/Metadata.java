// Prints what a JDBC driver says of a database: a line for each value, as `call row column = value`.

import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.HexFormat;

public class Metadata {
    interface Call {
        ResultSet rows() throws SQLException;
    }

    static String server;

    static void print(String name, Call call) {
        try (ResultSet rows = call.rows()) {
            ResultSetMetaData columns = rows.getMetaData();
            int count = 0;
            for (; rows.next(); count++) {
                for (int at = 1; at <= columns.getColumnCount(); at++) {
                    Object value = rows.getObject(at);
                    String text = value instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : rows.getString(at);
                    print(name + " " + count + " " + columns.getColumnLabel(at), text);
                }
            }
            print(name + " rows", count);
        } catch (SQLException error) {
            print(name + " error", error.getMessage());
        }
    }

    static void print(String key, Object value) {
        System.out.println(server + "\t" + key + "\t" + String.valueOf(value).replace('\n', ' '));
    }

    static void describe(Connection connection) throws SQLException {
        DatabaseMetaData about = connection.getMetaData();
        String db = connection.getCatalog();
        print("product", about.getDatabaseProductName() + about.getDatabaseMajorVersion() + about.getDatabaseMinorVersion());
        print("isolation", connection.getTransactionIsolation());
        print("valid", connection.isValid(0));
        print("getTables", () -> about.getTables(db, null, "%", null));
        print("getTables views", () -> about.getTables(db, null, "d%", new String[] {"VIEW"}));
        print("getTables tables", () -> about.getTables(db, null, "%", new String[] {"TABLE"}));
        print("getColumns", () -> about.getColumns(db, null, "%", "%"));
        print("getColumns one", () -> about.getColumns(db, null, "kinds", "na_e"));
        for (String table : new String[] {"kinds", "events", "loose"}) {
            print("getPrimaryKeys " + table, () -> about.getPrimaryKeys(db, null, table));
            print("getIndexInfo " + table, () -> about.getIndexInfo(db, null, table, false, true));
            print("getImportedKeys " + table, () -> about.getImportedKeys(db, null, table));
            print("getExportedKeys " + table, () -> about.getExportedKeys(db, null, table));
            print("getBestRowIdentifier " + table, () -> about.getBestRowIdentifier(db, null, table, 0, true));
            print("getVersionColumns " + table, () -> about.getVersionColumns(db, null, table));
            print("getColumnPrivileges " + table, () -> about.getColumnPrivileges(db, null, table, "%"));
        }
        print("getCrossReference", () -> about.getCrossReference(db, null, "kinds", db, null, "events"));
        print("getTablePrivileges", () -> about.getTablePrivileges(db, null, "%"));
        print("getProcedures", () -> about.getProcedures(db, null, "%"));
        print("getProcedureColumns", () -> about.getProcedureColumns(db, null, "%", "%"));
        print("getFunctions", () -> about.getFunctions(db, null, "%"));
        print("getFunctionColumns", () -> about.getFunctionColumns(db, null, "%", "%"));
        print("getSchemas", about::getSchemas);
        print("getTableTypes", about::getTableTypes);
        print("getTypeInfo", about::getTypeInfo);
        print("getUDTs", () -> about.getUDTs(db, null, "%", null));
        print("getSuperTypes", () -> about.getSuperTypes(db, null, "%"));
        print("getSuperTables", () -> about.getSuperTables(db, null, "%"));
        print("getAttributes", () -> about.getAttributes(db, null, "%", "%"));
        print("getPseudoColumns", () -> about.getPseudoColumns(db, null, "%", "%"));
        print("getClientInfoProperties", about::getClientInfoProperties);
        try (ResultSet catalogs = about.getCatalogs()) {
            boolean isListed = false;
            while (catalogs.next()) {
                isListed |= catalogs.getString("TABLE_CAT").equals(db);
            }
            print("getCatalogs", isListed);
        }
    }

    // As tools read: with a limit on rows and on time, in a transaction that only reads.
    static void read(Connection connection) throws SQLException {
        connection.setReadOnly(true);
        connection.setAutoCommit(false);
        connection.setTransactionIsolation(Connection.TRANSACTION_READ_UNCOMMITTED);
        Statement statement = connection.createStatement();
        statement.setQueryTimeout(600);
        statement.setMaxRows(3);
        print("limited", () -> statement.executeQuery("SELECT id FROM events ORDER BY id"));
        statement.setMaxRows(0);
        print("values", () -> statement.executeQuery("SELECT * FROM kinds ORDER BY id"));
        ResultSetMetaData columns = statement.executeQuery("SELECT * FROM kinds").getMetaData();
        for (int at = 1; at <= columns.getColumnCount(); at++) {
            print("class " + columns.getColumnLabel(at), columns.getColumnClassName(at));
        }
        PreparedStatement prepared = connection.prepareStatement("SELECT count(*) AS n FROM events WHERE at >= ? AND day < ? AND price > ?");
        prepared.setObject(1, java.time.LocalDateTime.of(2020, 1, 1, 12, 0));
        prepared.setObject(2, java.time.LocalDate.of(2024, 1, 1));
        prepared.setBigDecimal(3, new java.math.BigDecimal("120.5"));
        print("prepared", prepared::executeQuery);
        connection.rollback();
    }

    // The arguments are pairs of a server's name and its URL.
    public static void main(String[] arguments) throws SQLException {
        for (int at = 0; at < arguments.length; at += 2) {
            server = arguments[at];
            try (Connection connection = DriverManager.getConnection(arguments[at + 1], "bi", "word")) {
                describe(connection);
                read(connection);
            }
        }
    }
}
