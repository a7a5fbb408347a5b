package dev.sluicegate.spring;

import dev.sluicegate.HttpDecision;
import dev.sluicegate.Limiter;
import jakarta.servlet.ServletOutputStream;
import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpServletResponseWrapper;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.UncheckedIOException;
import org.springframework.web.util.ContentCachingResponseWrapper;

/** A response that makes its request's {@link Check} if that is turned away before its handler. */
final class ServletUnreached extends HttpServletResponseWrapper {
  private final Limiter limiter;
  private final Check check;

  /** Once a denial has been sent, this swallows the body that it replaced. */
  private HttpServletResponse discarded;

  ServletUnreached(HttpServletResponse response, Limiter limiter, Check check) {
    super(response);
    this.limiter = limiter;
    this.check = check;
  }

  private boolean isRefused(int status) {
    if (status >= SC_MULTIPLE_CHOICES && !isCommitted() && check.claimIfUnreached()) {
      HttpDecision denial = check.chargeUnreached(limiter).join();
      if (denial != null) {
        refuse(denial);
      }
    }
    return discarded != null;
  }

  private void refuse(HttpDecision denial) {
    var response = (HttpServletResponse) getResponse();
    discarded = new ContentCachingResponseWrapper(response);
    try {
      response.reset();
      ServletFilter.refuse(denial, response);
      response.flushBuffer();
    } catch (IOException gone) {
      throw new UncheckedIOException(gone);
    }
  }

  @Override
  public void setStatus(int status) {
    if (!isRefused(status)) {
      super.setStatus(status);
    }
  }

  @Override
  public void sendError(int status) throws IOException {
    if (!isRefused(status)) {
      super.sendError(status);
    }
  }

  @Override
  public void sendError(int status, String message) throws IOException {
    if (!isRefused(status)) {
      super.sendError(status, message);
    }
  }

  @Override
  public void sendRedirect(String location) throws IOException {
    if (!isRefused(SC_FOUND)) {
      super.sendRedirect(location);
    }
  }

  @Override
  public ServletOutputStream getOutputStream() throws IOException {
    return discarded == null ? super.getOutputStream() : discarded.getOutputStream();
  }

  @Override
  public PrintWriter getWriter() throws IOException {
    return discarded == null ? super.getWriter() : discarded.getWriter();
  }
}
