import { type ColumnDef, flexRender, getCoreRowModel, type Header, useReactTable } from "@tanstack/react-table";
import { ArrowDown, ArrowUp, ChevronLeft, ChevronRight, X } from "lucide-react";
import { type ReactNode, useMemo } from "react";
import { useSearchParams } from "wouter";
import type { Row, Rows, TableName, TablePage } from "../../proto/page.ts";
import { useView } from "../live.ts";
import { Card, Empty, Gaps, Loading } from "./frame.tsx";
import { Badge, None, Unknown } from "./marks.tsx";

/** By the field that each is sorted by. With only a title, the field is shown as it is. */
export type Columns<T> = { [Field in keyof T | "actions"]?: string | [title: string, cell: (row: T) => ReactNode] };

export const stateColumn: Columns<Row> = { level: ["State", (row) => <Badge {...row} />] };

function plain(value: unknown): ReactNode {
  if (value === null) return <Unknown />;
  return value === "" ? <None /> : (value as string | number);
}

function definitionsOf<T>(columns: Columns<T>): ColumnDef<T>[] {
  return Object.entries(columns as Record<string, NonNullable<Columns<T>["actions"]>>).map(([id, column]) => {
    const [header, cell] = typeof column === "string" ? [column] : column;
    return {
      id,
      header,
      accessorFn: (row) => row[id as keyof T],
      enableSorting: id !== "actions" && id !== "use",
      cell: ({ row, getValue }) => (cell ? cell(row.original) : plain(getValue())),
    };
  });
}

function Heading<T>({ header }: { header: Header<T, unknown> }): ReactNode {
  const { column } = header;
  const order = column.getIsSorted();
  const title = flexRender(column.columnDef.header, header.getContext());
  if (!column.getCanSort()) return <th scope="col">{title}</th>;
  const Arrow = order === "desc" ? ArrowDown : ArrowUp;
  return (
    <th scope="col" aria-sort={order ? `${order}ending` : undefined}>
      <button type="button" onClick={column.getToggleSortingHandler()}>
        {title}
        {order && <Arrow className="icon" />}
      </button>
    </th>
  );
}

interface GridProps<T> {
  rows: T[];
  columns: Columns<T>;
  sort: string;
  setSort: (sort: string) => void;
}

function Grid<T extends Row>({ rows, columns, sort, setSort }: GridProps<T>): ReactNode {
  const sorting = sort ? [{ id: sort.replace(/^-/, ""), desc: sort.startsWith("-") }] : [];
  const table = useReactTable({
    data: rows,
    columns: useMemo(() => definitionsOf(columns), [columns]),
    getCoreRowModel: getCoreRowModel(),
    getRowId: ({ key }) => key,
    manualSorting: true,
    manualPagination: true,
    enableMultiSort: false,
    sortDescFirst: false,
    state: { sorting },
    onSortingChange(change) {
      const [first] = typeof change === "function" ? change(sorting) : change;
      setSort(first ? `${first.desc ? "-" : ""}${first.id}` : "");
    },
  });
  return (
    <div className="scroller">
      <table>
        <thead>
          <tr>
            {table.getFlatHeaders().map((header) => (
              <Heading key={header.id} header={header} />
            ))}
          </tr>
        </thead>
        <tbody>
          {table.getRowModel().rows.map((row) => (
            <tr key={row.id}>
              {row.getVisibleCells().map(({ id, column, getContext }) => (
                <td key={id} className={`of-${column.id}`} data-title={column.columnDef.header}>
                  {flexRender(column.columnDef.cell, getContext())}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function Pager({ of: { page, pages, total }, go }: { of: TablePage; go: (page: number) => void }): ReactNode {
  if (pages < 2) return null;
  return (
    <div className="pager">
      <span>
        {total.toLocaleString("en")} rows, page {page} of {pages.toLocaleString("en")}
      </span>
      <button type="button" aria-label="Previous page" disabled={page === 1} onClick={() => go(page - 1)}>
        <ChevronLeft className="icon" />
      </button>
      <button type="button" aria-label="Next page" disabled={page === pages} onClick={() => go(page + 1)}>
        <ChevronRight className="icon" />
      </button>
    </div>
  );
}

/** A table's search, order, page and filters are in the address, each as TABLE.NAME. */
function useSettings(table: string): [Record<string, string>, (change: Record<string, string | undefined>) => void] {
  const [params, setParams] = useSearchParams();
  const own = [...params].filter(([name]) => name.startsWith(`${table}.`));
  function change(changed: Record<string, string | undefined>): void {
    const next = new URLSearchParams(params);
    for (const [name, value] of Object.entries({ page: undefined, ...changed })) {
      if (value) next.set(`${table}.${name}`, value);
      else next.delete(`${table}.${name}`);
    }
    // Back should not undo a search letter by letter.
    setParams(next, { replace: "q" in changed && params.has(`${table}.q`) });
  }
  return [Object.fromEntries(own.map(([name, value]) => [name.slice(table.length + 1), value])), change];
}

interface TableProps<Name extends TableName> {
  table: Name;
  title: string;
  columns: Columns<Rows[Name]>;
  /** What to do next, for when it is known that there are no rows. */
  empty: ReactNode;
  of?: string;
  where?: Record<string, string>;
  /** In place of its own search box. */
  search?: string;
  size?: number;
  children?: ReactNode;
}

function Nothing({ page, isNarrowed, empty }: { page?: TablePage; isNarrowed: boolean; empty: ReactNode }): ReactNode {
  if (!page) return <Loading />;
  if (page.total > 0 || page.unknown.length > 0) return <Gaps reasons={page.unknown} />;
  return <Empty>{isNarrowed ? "Nothing matches. Clear the search or the filter to see more." : empty}</Empty>;
}

/** The server searches, sorts and pages, so that the browser only ever has the rows that it shows. */
export function Table<Name extends TableName>(props: TableProps<Name>): ReactNode {
  const { table, title, of, size, search } = props;
  const [{ q = "", sort = "", page, ...filters }, change] = useSettings(table);
  const where = { ...filters, ...props.where };
  const query = { table, of, where, search: search ?? q, sort, page: Math.trunc(Number(page)) || 1, size };
  const answer = useView("table", query) as TablePage<Rows[Name]> | undefined;
  const tools = (
    <div className="tools">
      {Object.entries(filters).map(([name, value]) => (
        <button key={name} type="button" className="chip" onClick={() => change({ [name]: undefined })}>
          {name}: {value || "none"} <X className="icon" role="img" aria-hidden={false} aria-label="Clear" />
        </button>
      ))}
      {search === undefined && (
        <input
          type="search"
          aria-label={`Search ${title}`}
          placeholder="Filter"
          maxLength={200}
          value={q}
          onChange={({ target }) => change({ q: target.value })}
        />
      )}
    </div>
  );
  return (
    <Card title={title} aside={tools}>
      {props.children}
      <Nothing page={answer} isNarrowed={q !== "" || Object.keys(filters).length > 0} empty={props.empty} />
      {answer && answer.total > 0 && (
        <>
          <Grid rows={answer.rows} columns={props.columns} sort={sort} setSort={(next) => change({ sort: next })} />
          <Pager of={answer} go={(next) => change({ page: String(next) })} />
        </>
      )}
    </Card>
  );
}
