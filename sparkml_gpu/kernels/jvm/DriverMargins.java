// Has a local master's driver read and score the rows, of which Spark gives only the places.
package sparkml_gpu;

import java.lang.ref.SoftReference;
import java.util.HashMap;
import java.util.Map;
import java.util.function.BiFunction;
import java.util.function.Supplier;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.unsafe.types.UTF8String;
import org.apache.spark.util.AccumulatorContext;
import org.apache.spark.util.CollectionAccumulator;
import org.apache.spark.util.TaskCompletionListener;

public final class DriverMargins extends Scores implements TaskCompletionListener {
  private static final int PATH = 0, SIZE = 1, ROW = 2;  // the fields of a place
  private static final int SOURCES = 0, WHOLE_FILES = 1;  // the holder's items

  // The driver's object keeps the holder alive, and a task's copy finds it by its id.
  private transient CollectionAccumulator holder;
  private long holderId;

  private BiFunction source;  // as spark/stages/trees/driver_scoring.py has it
  private Map wholeFiles;  // soft references to their margins, for all tasks
  private Map ownWholeFiles, lastRows;  // by path
  private String fault;

  private UTF8String path;
  private long top;  // the first row of `block`
  private double[] block;  // margins, which are NaN for a bad row
  private int first;  // in `block`, of the row that was last read

  public void setHolder(CollectionAccumulator holder) {
    holder.add(new HashMap());
    this.holder = holder;
    holderId = holder.id();
  }

  protected String read(Object given) {
    if (fault != null) return fault;
    InternalRow place = (InternalRow) given;
    UTF8String file = place.getUTF8String(PATH);
    long row = place.getLong(ROW);
    try {
      if (!file.equals(path) || row < top || (row - top) * nOutputs >= block.length) {
        moveTo(file.clone(), place.getLong(SIZE), row);
      }
      first = (int) (row - top) * nOutputs;
      if (Double.isNaN(block[first])) ask("check", place.getLong(SIZE), row);
    } catch (Refusal refusal) {
      fault = refusal.getMessage();
    }
    return fault;
  }

  protected void findMargins() {
    for (int k = 0; k < nOutputs; k++) margins[k] = block[first + k];
  }

  public void onTaskCompletion(TaskContext task) {
    ((Runnable) source).run();
  }

  // Rows come in their files' order, unless Spark has moved a subquery's join before this step.
  // Reading each from its place would then take a pass for a row.
  private void moveTo(UTF8String file, long size, long row) throws Refusal {
    if (source == null) open();
    path = file;
    top = 0;
    block = (double[]) ownWholeFiles.get(file);
    if (block != null) return;
    Long lastRow = (Long) lastRows.put(file, Long.valueOf(row));
    block = wholeFile(size, lastRow != null && row < lastRow.longValue());
    if (block != null) {
      ownWholeFiles.put(file, block);
    } else {
      top = row;
      block = doubles((byte[]) ask("margins", size, row));
    }
  }

  // Null, unless it is needed or this stage has it.
  private double[] wholeFile(long size, boolean isNeeded) throws Refusal {
    String key = TaskContext.get().stageId() + " " + path;
    synchronized (wholeFiles) {
      SoftReference kept = (SoftReference) wholeFiles.get(key);
      double[] whole = kept == null ? null : (double[]) kept.get();
      if (whole != null || !isNeeded) return whole;
      whole = new double[((Number) ask("count", size, 0L)).intValue() * nOutputs];
      for (int end = 0; end < whole.length;) {
        TaskContext.get().killTaskIfInterrupted();
        double[] part = doubles((byte[]) ask("margins", size, (long) (end / nOutputs)));
        System.arraycopy(part, 0, whole, end, part.length);
        end += part.length;
      }
      wholeFiles.put(key, new SoftReference(whole));
      return whole;
    }
  }

  private void open() {
    CollectionAccumulator found = (CollectionAccumulator) AccumulatorContext.get(holderId).get();
    source = (BiFunction) ((Supplier) found.value().get(SOURCES)).get();
    wholeFiles = (Map) found.value().get(WHOLE_FILES);
    ownWholeFiles = new HashMap();
    lastRows = new HashMap();
    TaskContext.get().addTaskCompletionListener(this);
  }

  private Object ask(String question, long size, long row) throws Refusal {
    Object answer = source.apply(question, row + " " + size + " " + path);
    if (answer instanceof String) throw new Refusal((String) answer);
    return answer;
  }

  private static final class Refusal extends Exception {
    Refusal(String message) {
      super(message);
    }
  }
}
