"""Keeps a table of New York's flights of 2013 current, as a day unfolds.

    pip install ".[pandas]"
    python examples/flights.py flights.csv

The file is `flights` of the nycflights13 data, by Hadley Wickham. `scripts/test` puts a copy in
target/test-tools/flights.
"""

import argparse
import tempfile

import pandas as pd

import upfuse

KEY = ["time_hour", "carrier", "flight"]
OUTCOME = ["dep_time", "dep_delay", "arr_time", "arr_delay", "air_time"]
WORST_DELAYS = """
    SELECT carrier, count(*) AS flights, round(avg(arr_delay), 1) AS minutes_late
    FROM flights
    WHERE month = ? AND day = ?
    GROUP BY carrier
    HAVING count(*) >= 50
    ORDER BY minutes_late DESC
    LIMIT 3
"""


def run(db: upfuse.Connection, flights: pd.DataFrame) -> None:
    # A snowstorm cancelled half of this day's flights.
    is_today = (flights.month == 2) & (flights.day == 8)
    today = flights[is_today]

    print("All other days, which create the table:")
    print(db.upsert("flights", flights[~is_today], on=KEY))

    print("\nThe morning's schedule. NaN is stored as NULL:")
    print(db.upsert("flights", today.assign(**dict.fromkeys(OUTCOME, float("nan")))))

    print("\nThe evening's report has only some columns, and deletes the flights that never left:")
    report = today[KEY + OUTCOME].set_index(KEY)
    print(db.upsert("flights", report, update_only_given=True, delete_when="dep_time IS NULL"))

    print("\nThe worst delays of the day:")
    print(db.sql(WORST_DELAYS, [2, 8]).df())

    print("\nThe frame, joined with the table:")
    db.register("planned", today)
    cancelled = """
        SELECT origin, count(*) AS cancelled
        FROM planned LEFT ANTI JOIN flights USING (time_hour, carrier, flight)
        GROUP BY origin ORDER BY origin
    """
    print(db.sql(cancelled).df())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flights", help="the CSV file")
    flights = pd.read_csv(parser.parse_args().flights, parse_dates=["time_hour"])
    with tempfile.TemporaryDirectory() as folder, upfuse.connect(folder) as db:
        run(db, flights)


if __name__ == "__main__":
    main()
