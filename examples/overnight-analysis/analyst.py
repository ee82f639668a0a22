"""Loads a CSV file into a database in memory. Then it goes to the background, and answers each POST of SQL with CSV."""

import csv
import http.server
import io
import os
import sqlite3
import sys
import urllib.request

database = sqlite3.connect(":memory:", isolation_level=None)


def load(url: str) -> None:
    with urllib.request.urlopen(url) as response:
        rows = filter(None, csv.reader(io.TextIOWrapper(response, "utf-8-sig", newline=""), skipinitialspace=True))
        columns = ['"' + name.strip().replace('"', '""') + '" NUMERIC' for name in next(rows)]
        database.execute(f"CREATE TABLE data ({', '.join(columns)})")
        database.executemany(f"INSERT INTO data VALUES ({', '.join('?' * len(columns))})", rows)


class Questions(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        question, answer, status = self.rfile.read(int(self.headers["Content-Length"])), io.StringIO(), 200
        try:
            csv.writer(answer, lineterminator="\n").writerows(database.execute(question.decode()))
        except sqlite3.Error as error:
            answer, status = io.StringIO(f"{error}\n"), 400
        self.send_response(status)
        self.end_headers()
        self.wfile.write(answer.getvalue().encode())


load(sys.argv[1])
server = http.server.HTTPServer(("127.0.0.1", 8000), Questions)

# A running command keeps a sandbox awake. A program that it has left in the background does not.
if os.fork() == 0:
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    server.serve_forever()
