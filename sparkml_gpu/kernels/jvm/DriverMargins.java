// Has a local master's driver read and score the rows, of which Spark gives only the places.
package sparkml_gpu;

import java.lang.ref.SoftReference;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.function.BiFunction;
import java.util.function.Supplier;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.unsafe.types.UTF8String;
import org.apache.spark.util.AccumulatorContext;
import org.apache.spark.util.CollectionAccumulator;
import org.apache.spark.util.TaskCompletionListener;
import py4j.ClientServerConnection;
import py4j.Py4JPythonClientPerThread;

public final class DriverMargins extends Scores implements TaskCompletionListener {
  private static final int PATH = 0, SIZE = 1, ROW = 2;  // the fields of a place
  private static final int SOURCES = 0, CLIENT = 1, FILES = 2;  // the holder's items

  // The driver's object keeps the holder alive, and a task's copy finds it by its id.
  private transient CollectionAccumulator holder;
  private long holderId;

  private BiFunction source;  // as spark/stages/trees/driver_scoring.py has it
  private Object client;
  private Set connections;
  private Map allFiles;  // soft references, by stage and path
  private Map ownFiles;  // by path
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
    noteConnection();
    Object[] opened = connections.toArray();
    for (int i = 0; i < opened.length; i++) ((ClientServerConnection) opened[i]).shutdown();
  }

  // A stage wants each stretch once, unless Spark has moved a subquery's join before this step.
  // Then each task, or even each row, would take a pass, so the file's margins are kept.
  private void moveTo(UTF8String file, long size, long row) throws Refusal {
    if (source == null) open();
    path = file;
    StageFile shared = stageFile();
    if (shared.margins == null) {
      top = row;
      block = doubles((byte[]) ask("margins", size, row));
      synchronized (shared) {
        if (shared.servedEnds.add(Long.valueOf(row + block.length / nOutputs))) return;
        if (shared.margins == null) shared.margins = wholeFile(size);
      }
    }
    top = 0;
    block = shared.margins;
  }

  private StageFile stageFile() {
    StageFile found = (StageFile) ownFiles.get(path);
    if (found != null) return found;
    String key = TaskContext.get().stageId() + " " + path;
    synchronized (allFiles) {
      SoftReference kept = (SoftReference) allFiles.get(key);
      if (kept != null) found = (StageFile) kept.get();
      if (found == null) allFiles.put(key, new SoftReference(found = new StageFile()));
    }
    ownFiles.put(path, found);
    return found;
  }

  private double[] wholeFile(long size) throws Refusal {
    double[] whole = new double[((Number) ask("count", size, 0L)).intValue() * nOutputs];
    for (int end = 0; end < whole.length;) {
      TaskContext.get().killTaskIfInterrupted();
      double[] part = doubles((byte[]) ask("margins", size, (long) (end / nOutputs)));
      System.arraycopy(part, 0, whole, end, part.length);
      end += part.length;
    }
    return whole;
  }

  private void open() {
    CollectionAccumulator found = (CollectionAccumulator) AccumulatorContext.get(holderId).get();
    source = (BiFunction) ((Supplier) found.value().get(SOURCES)).get();
    client = found.value().get(CLIENT);
    allFiles = (Map) found.value().get(FILES);
    ownFiles = new HashMap();
    connections = new HashSet();
    noteConnection();
    TaskContext.get().addTaskCompletionListener(this);
  }

  private Object ask(String question, long size, long row) throws Refusal {
    Object answer = source.apply(question, row + " " + size + " " + path);
    if (answer instanceof String) throw new Refusal((String) answer);
    return answer;
  }

  // Py4J would keep a thread's connection, and a Python thread for it, after that thread has ended.
  private void noteConnection() {
    if (client instanceof Py4JPythonClientPerThread) {
      connections.add(((Py4JPythonClientPerThread) client).getPerThreadConnection());
    }
  }

  private static final class StageFile {
    final Set servedEnds = new HashSet();  // of stretches
    volatile double[] margins;  // of all rows, or null
  }

  private static final class Refusal extends Exception {
    Refusal(String message) {
      super(message);
    }
  }
}
